//! Lays the flags and the config over what the stack has.

use anyhow::{Context, Result};

use super::amend::amend;
use super::args::DeployArgs;
use super::draft::Basis;
use super::parameters::{self, AGENT_CONFIG, BUCKET, CLUSTER, PREFIX, Parameters};
use super::place::Place;
use super::settings::Settings;
use super::template::Template;

pub struct Wish {
    /// Every parameter, as far as it is known without asking AWS.
    pub wanted: Parameters,
    /// Those that this command names.
    pub given: Parameters,
    pub settings: Settings,
}

impl Wish {
    pub fn read(
        place: &Place,
        basis: &Basis,
        template: &Template,
        args: &DeployArgs,
        file: Option<&Settings>,
    ) -> Result<Self> {
        let mut wanted = Parameters(template.defaults());
        let kept = basis.stack().into_iter().flat_map(|stack| stack.parameters.clone());
        wanted.0.extend(kept.filter(|(name, _)| template.has(name)));
        let old_text = wanted.get(AGENT_CONFIG).to_owned();
        let old = || Settings::parse(AGENT_CONFIG, &old_text);

        let mut settings = match file {
            Some(file) => file.clone(),
            None => old().with_context(|| format!("the stack's {AGENT_CONFIG} is bad, so pass --config"))?,
        };
        if args.amends() {
            settings = amend(&settings, args, template)?;
        }
        let is_new = file.is_some() || args.amends();
        let mut lifted = settings.lifted.clone();
        lifted.retain(|name, _| is_new && ![CLUSTER, BUCKET, PREFIX].contains(&name.as_str()));
        let given = parameters::given(args, &lifted, template)?;
        wanted.0.extend(given.0.clone());
        wanted.set(CLUSTER, &place.target.cluster);
        wanted.set(BUCKET, &place.bucket);
        wanted.set(PREFIX, &place.prefix);
        let is_same = old().is_ok_and(|old| settings.changed_keys(&old).is_empty());
        wanted.set(AGENT_CONFIG, if is_same { old_text } else { settings.to_parameter()? });
        Ok(Self { wanted, given, settings })
    }
}
