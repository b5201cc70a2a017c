//! What is fixed when a cloud is made.

use std::time::Duration;

use crate::Time;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Decides every identifier, jitter, tie and random fault.
    pub seed: u64,
    pub region: String,
    /// How many zones there are, from 1 to 26. Each has one subnet.
    pub zones: u8,
    pub delays: Delays,
    pub start: Time,
    /// The base of presigned URLs.
    pub endpoint: String,
    pub hosts: Hosts,
    pub log_calls: bool,
    /// EC2 User Guide, "Elastic IP addresses": five per region unless raised.
    pub address_quota: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            region: "us-east-1".into(),
            zones: 3,
            delays: Delays::instant(),
            start: Time::from_millis(1_800_000_000_000),
            endpoint: "http://198.18.0.2".into(),
            hosts: Hosts::Ideal,
            log_calls: true,
            address_quota: 5,
        }
    }
}

/// Who plays the instances' operating systems.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// Nobody: an instance halts, and lets go of a disk, as soon as it is asked to.
    Ideal,
    /// The owner of the cloud, through `host_halted` and `host_released`.
    Reporting,
}

/// How long things take. All but `shutdown_limit` and `impaired_notice` are jittered by a quarter either way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delays {
    /// Whether each varies by up to a quarter.
    pub jitter: bool,
    pub api_call: Duration,
    pub volume_create: Duration,
    pub volume_attach: Duration,
    pub volume_detach: Duration,
    /// From ModifyVolume until the device has its new size, and from then until the next modification may begin.
    pub volume_resize: Duration,
    pub volume_optimize: Duration,
    pub interface_attach: Duration,
    pub interface_detach: Duration,
    /// How long metadata trails an attached interface, and how long interfaces outlast a terminated instance.
    pub interface_lag: Duration,
    pub address_association: Duration,
    pub record_change: Duration,
    /// From a launch or a start to the boot.
    pub launch: Duration,
    /// From a termination to the freed volumes, and from a stop to `stopped`.
    pub termination: Duration,
    /// How long an operating system may ignore the power button.
    pub shutdown_limit: Duration,
    /// How long a group puts up with an instance that runs but fails its status checks.
    pub impaired_notice: Duration,
    /// The pause between a group's failed launches.
    pub launch_retry: Duration,
}

impl Delays {
    /// Nothing takes time, except waiting for something that is broken.
    pub fn instant() -> Self {
        Self {
            api_call: Duration::ZERO,
            volume_create: Duration::ZERO,
            volume_attach: Duration::ZERO,
            volume_detach: Duration::ZERO,
            volume_resize: Duration::ZERO,
            volume_optimize: Duration::ZERO,
            interface_attach: Duration::ZERO,
            interface_detach: Duration::ZERO,
            interface_lag: Duration::ZERO,
            address_association: Duration::ZERO,
            record_change: Duration::ZERO,
            launch: Duration::ZERO,
            termination: Duration::ZERO,
            shutdown_limit: Duration::from_secs(10),
            launch_retry: Duration::from_secs(1),
            ..Self::typical()
        }
    }

    /// The volume and termination figures are what users of the EBS CSI driver and Karpenter report. The others are
    /// assumptions: AWS promises none of them.
    pub fn typical() -> Self {
        let seconds = Duration::from_secs;
        Self {
            jitter: true,
            api_call: Duration::from_millis(100),
            volume_create: seconds(2),
            volume_attach: seconds(5),
            volume_detach: seconds(10),
            volume_resize: seconds(5),
            volume_optimize: seconds(600),
            interface_attach: seconds(3),
            interface_detach: seconds(10),
            interface_lag: seconds(2),
            address_association: seconds(2),
            record_change: seconds(20),
            launch: seconds(30),
            termination: seconds(60),
            shutdown_limit: seconds(120),
            impaired_notice: seconds(300),
            launch_retry: seconds(60),
        }
    }
}
