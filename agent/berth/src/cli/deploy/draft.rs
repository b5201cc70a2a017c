//! Works out the stack that the flags ask for, and has it checked. Nothing here changes anything.

use anyhow::{Result, bail, ensure};
use berth_core::config::Config;
use berth_core::etcd::EtcdVersion;

use super::args::{AgentChoice, DeployArgs, EtcdChoice};
use super::borrow::{self, Detour};
use super::checks::{self, Subject};
use super::parameters::*;
use super::place::Place;
use super::settings::Settings;
use super::settle::{settle_image, settle_subnets};
use super::software::{Agent, Architecture, Upload};
use super::standing::Standing;
use super::template::{Layout, Template};
use super::version::{self, Shift};
use super::wish::Wish;
use crate::aws::{Pairs, Site, Stack};
use crate::cli::output::note;
use crate::cli::recover::FirstData;

const ARM_INSTANCE_TYPE: &str = "m7g.large";

/// What a deployment starts from.
pub enum Basis {
    Nothing,
    /// A stack that was deleted, or whose creation was rolled back. It lends its settings to a new one.
    Former(Stack),
    Running(Stack, Box<Template>),
}

pub struct Draft {
    pub parameters: Parameters,
    pub tags: Pairs,
    pub template: Template,
    /// The shipped template to use. `None` keeps the stack's.
    pub shipped: Option<Layout>,
    pub software: Vec<Upload>,
    /// As the agents will read it.
    pub config: Config,
    pub shift: Option<Shift>,
    pub detour: Detour,
    pub first_data: Option<FirstData>,
}

impl Basis {
    pub fn stack(&self) -> Option<&Stack> {
        match self {
            Self::Nothing => None,
            Self::Former(stack) | Self::Running(stack, _) => Some(stack),
        }
    }

    pub fn running(&self) -> Option<Parameters> {
        if let Self::Running(stack, _) = self { Some(Parameters(stack.parameters.clone())) } else { None }
    }

    /// The version that the stack's agents were given.
    pub fn etcd_wish(&self) -> Option<EtcdVersion> {
        let parameters = Parameters(self.stack()?.parameters.clone());
        Settings::parse(AGENT_CONFIG, parameters.get(AGENT_CONFIG)).ok()?.etcd_wish(&parameters)
    }

    /// The template goes with the agent, so it changes only when that does, or on request.
    fn template(&self, args: &DeployArgs) -> Result<(Template, Option<Layout>)> {
        let old = self.stack().map(|stack| Layout::of(&stack.parameters));
        let layout = args.software.template.or(old).unwrap_or_default();
        let Self::Running(_, current) = self else { return Ok((Template::parse(layout.text())?, Some(layout))) };
        ensure!(old == Some(layout), "the layout is fixed once a cluster exists, and cannot become {}", layout.name());
        if args.software.template.is_none() && args.software.agent != Some(AgentChoice::Own) {
            return Ok((*current.clone(), None));
        }
        let template = Template::parse(layout.text())?;
        let is_new = template != **current;
        Ok((template, is_new.then_some(layout)))
    }
}

impl Draft {
    pub async fn make(place: &Place, basis: &Basis, args: &DeployArgs, file: Option<&Settings>) -> Result<Self> {
        let (template, shipped) = basis.template(args)?;
        let (running, site) = (basis.running(), Site::new(&place.target.sdk));
        let Wish { mut wanted, given, settings } = Wish::read(place, basis, &template, args, file)?;
        let loan = match basis {
            Basis::Running(stack, _) => borrow::open_loan(place, stack).await?,
            Basis::Nothing | Basis::Former(_) => None,
        };
        let is_borrowed = loan.as_ref().zip(basis.stack()).is_some_and(|(loan, it)| borrow::is_on_loan(loan, it));
        if is_borrowed && given.given(MEMBERS).is_none() {
            wanted.set(MEMBERS, 1);
        }

        let is_own_by_default = running.is_none() && !given.0.contains_key(AGENT_DIGEST);
        let choice = args.software.agent.as_ref().or(is_own_by_default.then_some(&AgentChoice::Own));
        let agent = choice.map(Agent::load).transpose()?.inspect(|agent| wanted.set_agent(agent.as_ref())).flatten();
        if agent.as_ref().is_some_and(|agent| agent.architecture == Architecture::Arm)
            && basis.stack().is_none()
            && given.given(INSTANCE_TYPE).is_none()
        {
            wanted.set(INSTANCE_TYPE, ARM_INSTANCE_TYPE);
        }
        // An agent from before that parameter refuses the config that it writes.
        let is_new_to_stack =
            template.has(CLOUDWATCH) && running.as_ref().is_some_and(|it| !it.0.contains_key(CLOUDWATCH));
        if is_new_to_stack && choice != Some(&AgentChoice::Own) && given.given(CLOUDWATCH).is_none() {
            wanted.set(CLOUDWATCH, false);
        }
        refuse(template.objections(&wanted.0))?;
        let subnets = settle_subnets(&site, &mut wanted, &given, &template).await?;
        refuse(running.as_ref().map(|running| wanted.forbidden_changes(running)).unwrap_or_default())?;
        let architecture = settle_image(&site, &mut wanted, agent.as_ref()).await?;

        let looked = if place.has_bucket { Standing::of(&place.target).await } else { Ok(Standing::default()) };
        let (standing, blindness) = match looked {
            Ok(standing) => (standing, None),
            Err(fault) => (Standing::default(), Some(fault)),
        };
        let in_file = file.filter(|file| file.etcd_version().is_some());
        let is_named = args.software.etcd.is_some()
            || given.given(ETCD_VERSION).is_some()
            || args.set.iter().any(|(key, _)| key == "etcd.version")
            || in_file.is_some_and(|file| file.etcd_version() != basis.etcd_wish());
        if let Some(fault) = blindness.as_ref().filter(|_| is_named && running.is_some()) {
            bail!("cannot tell which etcd the cluster runs, so nothing has changed: {fault}");
        }
        let choice = version::choose(&args.software, basis, &wanted, &settings, &standing);
        if let Some(EtcdChoice::Named(wish)) = &choice
            && let Some(version) = wish.likely_version(&args.software.etcd_source)
        {
            // So that a path that does not work costs no download.
            Shift::judge(&standing, version, None, args.no_rehearsal)?;
        }
        let first_data = match &args.from {
            Some(source) => Some(FirstData::prepare(&place.target, place.has_bucket, source, args.to_revision).await?),
            None => None,
        };
        ensure!(
            running.is_none() || first_data.as_ref().is_none_or(FirstData::is_filed),
            "--from is for a new cluster, and this one has a stack; use `berth restore --from`"
        );
        let subject = Subject {
            place,
            site: &site,
            wanted: &wanted,
            running: running.as_ref(),
            subnets: &subnets,
            agent: agent.as_ref(),
            uploads_etcd: choice.is_some(),
            standing: blindness.as_ref().map_or(Ok(&standing), Err),
            imports: first_data.is_some(),
            is_borrowed,
        };
        checks::run(&subject, &args.ignore).await?;

        let mut software = Vec::from_iter(agent.map(|agent| agent.upload));
        if let Some(choice) = choice {
            let etcd = choice.obtain(&args.software.etcd_source, architecture).await?;
            wanted.set_etcd(etcd.as_ref());
            software.extend(etcd.map(|etcd| etcd.upload));
        }
        let config = settings.check(&wanted)?;
        if let Some(name) = wanted.0.keys().find(|name| !template.has(name)) {
            bail!("the stack's template has no parameter {name}; pass --agent self to use this release's");
        }
        checks::ensure_same_wiring(&standing, &config)?;
        match (&first_data, config.etcd.version) {
            (Some(data), Some(etcd)) => data.ensure_fits(etcd, config.etcd.quota)?,
            (Some(data), None) => data.ensure_within(config.etcd.quota)?,
            (None, _) => {}
        }
        let shift = version::shift(basis, &wanted, &config, &standing, is_named, args)?;

        let (tags, detour) = (tags(basis, args)?, Detour::default());
        let mut draft =
            Self { parameters: wanted, tags, template, shipped, software, config, shift, detour, first_data };
        if let Basis::Running(stack, _) = basis {
            draft.detour = Detour::plan(stack, &draft.parameters, draft.stops_the_first(basis), loan, &standing, args);
            if draft.detour.grows_first {
                let old = borrow::with_size(&Parameters(stack.parameters.clone()), borrow::BORROWING_SIZE);
                let subnets = settle_subnets(&site, &mut old.clone(), &Parameters::default(), &draft.template).await?;
                checks::run_for_growth(place, &site, (&old, &subnets), &draft, &args.ignore).await?;
            }
        }
        Ok(draft)
    }

    /// A sole member has no others that could try a version while it waits.
    pub fn hurries(&self) -> bool {
        self.parameters.size() == 1
    }
}

fn refuse(reasons: Vec<String>) -> Result<()> {
    reasons.iter().for_each(|reason| note(format_args!("error: {reason}")));
    ensure!(reasons.is_empty(), "nothing has changed");
    Ok(())
}

fn tags(basis: &Basis, args: &DeployArgs) -> Result<Pairs> {
    let mut tags = basis.stack().map(|stack| stack.tags.clone()).unwrap_or_default();
    tags.retain(|key, _| !args.untag.contains(key));
    tags.extend(args.tag.iter().cloned());
    ensure!(args.untag.iter().all(|key| !tags.contains_key(key)), "--tag and --untag name the same key");
    Ok(tags)
}
