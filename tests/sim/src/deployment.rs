//! The groups, addresses and ready-made volumes of a layout, made and changed as a stack would.

use berth_cloud::{
    ChangeAction, Cloud, GroupSpec, GroupTag, GroupUpdate, Hook, HookResult, HostedZoneId, InterfaceSpec, LaunchData,
    LaunchTemplateId, RecordChange, RecordSet, SubnetId, Tags, TemplateRef, TemplateVersion, Transition, VolumeSpec,
};
use berth_core::config::AddressKind;
use berth_core::model::{BerthName, Size, tag};

use crate::layout::{DOMAIN, LAUNCH_HOOK, Layout, Shape};
use crate::site::{BUCKET, Medium, MediumId, Site};

pub const ZONES: u8 = 3;
const POOL: &str = "pool";
const VALID: &str = "the simulation's own calls are valid";

pub struct Deployment {
    pub layout: Layout,
    /// What the size tag says.
    pub size: Size,
    pub hosted_zone: HostedZoneId,
    pub being_deleted: bool,
    template: LaunchTemplateId,
}

pub fn berth_tags(berth: BerthName) -> Tags {
    Tags::from([(tag::CLUSTER.into(), "sim".into()), (tag::NAME.into(), berth.to_string())])
}

pub fn berth_in(tags: &Tags) -> Option<BerthName> {
    tags.get(tag::NAME)?.parse().ok()
}

fn group_tag(key: &str, value: impl ToString, propagate: bool) -> GroupTag {
    GroupTag { key: key.into(), value: value.to_string(), propagate }
}

impl Deployment {
    pub fn new(layout: Layout, cloud: &mut Cloud) -> Self {
        cloud.create_bucket(BUCKET).expect(VALID);
        let data = LaunchData {
            image: "ami-0123456789abcdef0".into(),
            instance_type: "m6i.large".into(),
            ..Default::default()
        };
        Self {
            size: layout.first_size(),
            layout,
            hosted_zone: cloud.create_hosted_zone(DOMAIN).expect(VALID),
            being_deleted: false,
            template: cloud.create_launch_template("sim", data).expect(VALID),
        }
    }

    pub fn group_name(&self, berth: BerthName) -> String {
        if self.layout.shape == Shape::GroupPerBerth { format!("group-{berth}") } else { POOL.into() }
    }

    /// The zone, by its number, in which the berth's instances are launched.
    pub fn zone_of(&self, cloud: &Cloud, berth: BerthName) -> usize {
        let subnet = cloud.group(&self.group_name(berth)).map(|group| &group.subnets[0]);
        let moved = subnet.and_then(|subnet| cloud.subnets().iter().position(|other| other.id == *subnet));
        match self.layout.shape {
            Shape::Pool { .. } => 0,
            Shape::SpreadPool => usize::from(berth.number() % ZONES),
            Shape::GroupPerBerth => moved.unwrap_or(usize::from(berth.number() % ZONES)),
        }
    }

    /// Tags the groups with the size, and makes whatever is missing for it. It takes nothing away.
    pub fn grow(&self, site: &mut Site) {
        for berth in self.size.berths() {
            let zone = self.zone_of(&site.cloud, berth);
            self.provide_address(&mut site.cloud, berth, zone);
            if self.layout.shape == Shape::GroupPerBerth {
                self.staff(&mut site.cloud, berth);
            } else if site.media.iter().all(|medium| medium.berth != berth) {
                self.provide_volume(site, berth, None);
            }
        }
        let cloud = &mut site.cloud;
        match self.layout.shape {
            Shape::GroupPerBerth => {}
            Shape::SpreadPool => self.set_capacity(cloud, POOL, 3, 0..3, None),
            Shape::Pool { spares } => {
                let present = cloud.group(POOL).map_or(0, |group| group.desired);
                self.set_capacity(cloud, POOL, present.max((self.size.count() + spares).into()), 0..1, None);
            }
        }
        for name in cloud.groups().map(|group| group.name.clone()).collect::<Vec<_>>() {
            cloud.put_group_tag(&name, group_tag(tag::SIZE, self.size, false)).expect(VALID);
        }
    }

    /// Empties the groups of the berths beyond the size, as a stack's clean-up does. A pool keeps its instances.
    pub fn clean_up(&self, cloud: &mut Cloud) {
        for berth in Size::LARGEST.berths().filter(|berth| self.being_deleted || !self.size.includes(*berth)) {
            let name = self.group_name(berth);
            if (self.being_deleted || name != POOL) && cloud.group(&name).is_some() {
                self.set_capacity(cloud, &name, 0, 0..0, None);
            }
        }
    }

    /// A pool that was made again at a smaller size has too few instances for both its berths and the voters that have
    /// yet to leave.
    pub fn fill_pool(&self, cloud: &mut Cloud, needed: usize) {
        if cloud.group(POOL).is_some_and(|group| (group.desired as usize) < needed) {
            self.set_capacity(cloud, POOL, Size::LARGEST.count().into(), 0..0, None);
        }
    }

    pub fn staff(&self, cloud: &mut Cloud, berth: BerthName) {
        let zone = self.zone_of(cloud, berth);
        self.set_capacity(cloud, &self.group_name(berth), 1, zone..zone + 1, Some(berth));
    }

    pub fn move_group(&self, cloud: &mut Cloud, berth: BerthName, zone: usize) {
        self.provide_address(cloud, berth, zone);
        let update = GroupUpdate { subnets: Some(subnets(cloud, zone..zone + 1)), ..Default::default() };
        cloud.update_group(&self.group_name(berth), update).expect(VALID);
    }

    fn set_capacity(&self, cloud: &mut Cloud, name: &str, count: u32, zones: Zones, berth: Option<BerthName>) {
        if cloud.group(name).is_some() {
            let update = GroupUpdate { min: Some(count), max: Some(count), desired: Some(count), ..Default::default() };
            return cloud.update_group(name, update).expect(VALID);
        }
        let hook = |name, transition| Hook {
            heartbeat_timeout: self.layout.hook_timeout(),
            default_result: HookResult::Continue,
            ..Hook::new(name, transition)
        };
        let mut hooks = vec![hook("berth-leave", Transition::Terminating)];
        hooks.extend(self.layout.launch_hook.then(|| hook(LAUNCH_HOOK, Transition::Launching)));
        let mut tags = vec![group_tag(tag::CLUSTER, "sim", true)];
        tags.extend(berth.map(|berth| group_tag(tag::NAME, berth, true)));
        let spec = GroupSpec {
            name: name.into(),
            template: TemplateRef { id: self.template.clone(), version: TemplateVersion::Latest },
            min: count,
            max: count,
            subnets: subnets(cloud, zones),
            tags,
            hooks,
            ..Default::default()
        };
        cloud.create_group(spec).expect(VALID);
    }

    /// Replaces every ENI and EIP, as a new stack does. Nothing may hold one.
    pub fn replace_addresses(&self, cloud: &mut Cloud) {
        let enis = cloud.interfaces().filter_map(|it| Some((it.id.clone(), berth_in(&it.tags)?)));
        for (id, berth) in enis.collect::<Vec<_>>() {
            // The old one goes last, so that its IP is not handed out again.
            cloud.delete_tags(id.as_str(), &[tag::NAME.into()]).expect(VALID);
            self.provide_address(cloud, berth, self.zone_of(cloud, berth));
            cloud.delete_interface(&id).expect(VALID);
        }
        let eips = cloud.addresses().filter_map(|it| Some((it.id.clone(), berth_in(&it.tags)?)));
        for (id, berth) in eips.collect::<Vec<_>>() {
            cloud.release_address(&id).expect(VALID);
            self.provide_address(cloud, berth, 0);
        }
    }

    fn provide_address(&self, cloud: &mut Cloud, berth: BerthName, zone: usize) {
        let subnet = cloud.subnets()[zone].id.clone();
        match self.layout.address {
            AddressKind::Eip if cloud.addresses().all(|address| berth_in(&address.tags) != Some(berth)) => {
                cloud.allocate_address(berth_tags(berth)).expect(VALID);
            }
            AddressKind::Eni => {
                let existing = cloud.interfaces().find(|it| it.subnet == subnet && berth_in(&it.tags) == Some(berth));
                let ip = existing.map(|interface| interface.private_ip).unwrap_or_else(|| {
                    let spec = InterfaceSpec { subnet, tags: berth_tags(berth), ..Default::default() };
                    cloud.create_interface(spec).expect(VALID).private_ip
                });
                if self.layout.domain {
                    cloud
                        .change_records(&self.hosted_zone, &[upsert(&format!("{berth}.{DOMAIN}"), &[ip])])
                        .expect(VALID);
                }
            }
            AddressKind::Eip | AddressKind::Dns => {}
        }
    }

    /// A volume with the berth's tags, and with those of the volume that it is a copy of.
    pub fn provide_volume(&self, site: &mut Site, berth: BerthName, copy_of: Option<Tags>) -> MediumId {
        let spec = VolumeSpec {
            zone: site.cloud.subnets()[self.zone_of(&site.cloud, berth)].zone.clone(),
            size_gib: Some(20),
            snapshot: copy_of.is_some().then(|| "snap-0123456789abcdef0".into()),
            tags: copy_of.unwrap_or_else(|| berth_tags(berth)),
            ..Default::default()
        };
        let volume = site.cloud.create_volume(spec).expect(VALID);
        site.media.push(Medium::blank(volume.id.as_str().into(), berth));
        site.media.len() - 1
    }
}

type Zones = std::ops::Range<usize>;

fn subnets(cloud: &Cloud, zones: Zones) -> Vec<SubnetId> {
    cloud.subnets()[zones].iter().map(|subnet| subnet.id.clone()).collect()
}

pub fn upsert(name: &str, ips: &[std::net::Ipv4Addr]) -> RecordChange {
    let values = ips.iter().map(ToString::to_string).collect();
    let record = RecordSet { name: name.into(), kind: "A".into(), ttl: 10, values };
    RecordChange { action: ChangeAction::Upsert, record }
}
