//! Proof that members were not restarted.

use super::Lab;

/// The etcd processes that some berths ran at one moment.
#[derive(Clone, Debug)]
#[must_use = "only `assert_untouched` checks them"]
pub struct Bystanders(Vec<(String, Process)>);

/// The holder, and its etcd's PID there.
type Process = (Option<String>, Option<u32>);

impl Bystanders {
    pub fn besides(mut self, concerned: &str) -> Self {
        self.0.retain(|(berth, _)| berth != concerned);
        self
    }
}

impl Lab {
    /// Notes the etcd that each of these berths runs now.
    #[track_caller]
    pub fn bystanders(&self, berths: &[&str]) -> Bystanders {
        let noted: Vec<_> = berths.iter().map(|berth| (berth.to_string(), self.etcd_process(berth))).collect();
        assert!(noted.iter().all(|(_, (_, pid))| pid.is_some()), "not all of these run etcd: {noted:?}");
        Bystanders(noted)
    }

    /// The same for every berth that has a volume, except these.
    #[track_caller]
    pub fn bystanders_besides(&self, concerned: &[&str]) -> Bystanders {
        let berths = self.world().berths;
        self.bystanders(&Vec::from_iter(berths.keys().map(String::as_str).filter(|it| !concerned.contains(it))))
    }

    #[track_caller]
    pub fn assert_untouched(&self, bystanders: &Bystanders) {
        for (berth, before) in &bystanders.0 {
            assert_eq!(self.etcd_process(berth), *before, "{berth}'s member was stopped or restarted");
        }
    }

    #[track_caller]
    fn etcd_process(&self, berth: &str) -> Process {
        let holder = self.holder(berth);
        let pid = holder.as_ref().and_then(|holder| self.pid_of(holder, "berth-etcd"));
        (holder, pid)
    }
}
