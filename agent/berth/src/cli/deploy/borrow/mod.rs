//! A sole member cannot be replaced without an outage, so such a change is made while the cluster has three.
//!
//! That takes several updates of the stack. Each is worked out from how the stack stands, so a command that was stopped
//! goes on when it is run again. Only that the extra members are borrowed, and not wanted, needs a note in the bucket.

mod give_back;
mod volumes;

use anyhow::{Context, Result};
use berth_core::model::{Fault, FaultKind};

pub use self::give_back::{after_failure, give_back};
use super::args::DeployArgs;
use super::parameters::{MEMBERS, Parameters};
use super::place::Place;
use super::standing::Standing;
use super::template::Layout;
use super::update;
use crate::aws::{Stack, StackStatus, TemplateSource};
use crate::bucket::Loan;
use crate::cli::output::note;

pub const BORROWING_SIZE: u8 = 3;

/// The sizes that a cluster passes through for a change.
#[derive(Debug, Default)]
pub struct Detour {
    /// First to three members, on the old settings.
    pub grows_first: bool,
    /// The size at which the change is made, if the cluster goes to one member afterwards.
    pub shrinks_from: Option<u8>,
    /// The members beyond the first are borrowed, and their volumes are deleted at the end.
    pub borrows: bool,
    /// An earlier command's.
    pub loan: Option<Loan>,
    /// Why the sole member will be down after all.
    outage: Option<&'static str>,
}

/// The note of this stack's borrowed members, if there is one.
pub async fn open_loan(place: &Place, stack: &Stack) -> Result<Option<Loan>> {
    match if place.has_bucket { place.target.bucket.loan().await } else { Ok(None) } {
        // Who may not read it has not written it either.
        Err(error) if error.downcast_ref::<Fault>().is_some_and(|fault| fault.kind == FaultKind::Denied) => Ok(None),
        found => {
            let found = found.context("cannot tell whether members are borrowed")?;
            Ok(found.filter(|loan| loan.stack == stack.id))
        }
    }
}

/// Whether the stack has its size only by that loan. Somebody may have scaled it since the members were given back.
pub fn is_on_loan(loan: &Loan, stack: &Stack) -> bool {
    Parameters(stack.parameters.clone()).size() == BORROWING_SIZE
        && (loan.returned.is_none() || stack.status == StackStatus::UpdateRollbackComplete)
}

impl Detour {
    /// `disturbs` means that the first berth's member would stop.
    pub fn plan(
        stack: &Stack,
        wanted: &Parameters,
        disturbs: bool,
        loan: Option<Loan>,
        standing: &Standing,
        args: &DeployArgs,
    ) -> Self {
        let (from, to) = (Parameters(stack.parameters.clone()).size(), wanted.size());
        let is_borrowed = loan.as_ref().is_some_and(|loan| is_on_loan(loan, stack));
        let is_concerned = disturbs && !standing.is_adopting();
        let obstacle = match wanted.layout() {
            Layout::Pool => Some("a pool has no berths to borrow"),
            Layout::Cluster if args.no_borrow => Some("--no-borrow is given"),
            Layout::Cluster if !standing.first_serves() => Some("members can be borrowed only while it serves"),
            Layout::Cluster => None,
        };
        let spares = is_concerned && obstacle.is_none();
        let grows_first = spares && from == 1;
        let shrinks_from = (to == 1 && (spares || is_borrowed)).then_some(from.max(BORROWING_SIZE));
        let is_sole = from == 1 || (!is_borrowed && (to == 1 || standing.voters() == 1));
        let outage = obstacle.filter(|_| is_concerned && is_sole);
        Self { grows_first, shrinks_from, borrows: to == 1 && (grows_first || is_borrowed), loan, outage }
    }

    pub fn lines(&self, stack: &Stack, no_wait: bool) -> Vec<String> {
        let mut lines = Vec::from_iter(self.outage.map(|why| format!("etcd is DOWN while its member stops: {why}.")));
        let mut tell = |is_so: bool, line: &str| lines.extend(is_so.then(|| line.to_owned()));
        let (grows, shrinks) = (self.grows_first, self.shrinks_from.is_some());
        tell(
            grows && self.borrows,
            "Borrow etcd-1 and etcd-2 first, so that etcd serves throughout; --no-borrow declines.",
        );
        tell(
            grows && !self.borrows,
            "Add etcd-1 and etcd-2 first, so that etcd serves throughout; --no-borrow declines.",
        );
        tell(grows, "  A client that knows only etcd-0's address still loses it for a moment.");
        tell(
            grows && stack.status == StackStatus::UpdateRollbackComplete,
            "  Since the last update was rolled back, etcd-0 may be replaced before they join, with a short outage.",
        );
        tell(self.borrows && !grows, "etcd-1 and etcd-2 are borrowed from an earlier run; --members 3 keeps them.");
        tell(self.borrows, "Give them back at the end, even after a failure, and delete their volumes.");
        tell(shrinks && !self.borrows, "Remove members only after the change, so that etcd serves throughout.");
        tell(
            no_wait && (grows || shrinks),
            "This takes several updates, and --no-wait returns when the last has begun.",
        );
        if let Some(loan) = self.loan.as_ref().filter(|_| !self.borrows) {
            tell(is_on_loan(loan, stack), "Keep the borrowed members etcd-1 and etcd-2 for good.");
            tell(!is_on_loan(loan, stack), "Delete the volumes that borrowed members have left.");
        }
        lines
    }

    /// All that comes before the change. Gives the stack as it is then.
    pub async fn prepare(&self, place: &Place, stack: &Stack, caller: &str) -> Result<Stack> {
        match &self.loan {
            Some(loan) if !is_on_loan(loan, stack) => volumes::close(place, loan).await?,
            Some(_) if !self.borrows => place.target.bucket.delete_loan().await?,
            _ => {}
        }
        if !self.grows_first {
            return Ok(stack.clone());
        }
        if self.borrows {
            let (record, _) = place.target.record().await?;
            let earlier = place.target.account().volumes(&[]).await?.into_iter().map(|volume| volume.id).collect();
            place.target.bucket.put_loan(&Loan::new(&stack.id, caller, record.epoch.number, earlier)).await?;
        }
        note(format_args!("Growing to {BORROWING_SIZE} members. If this command is stopped, run it again to go on."));
        let grown = async {
            let parameters = with_size(&Parameters(stack.parameters.clone()), BORROWING_SIZE);
            let begun = update::begin(place, stack, &TemplateSource::Previous, &parameters, &stack.tags).await?;
            update::finish(place, &begun).await
        };
        grown.await.context("the change was not made, since no members could be added (--no-borrow needs none)")
    }
}

pub fn with_size(parameters: &Parameters, size: u8) -> Parameters {
    let mut resized = parameters.clone();
    resized.set(MEMBERS, size);
    resized
}
