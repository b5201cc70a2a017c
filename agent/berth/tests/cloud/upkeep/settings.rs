use berth_core::record::FailedSettings;
use berth_core::software::Digest;

use super::*;

#[tokio::test]
async fn a_retry_lifts_the_failure_and_tells_how_the_members_fare() {
    let fake = Fake::on(NEW).await;
    fake.berth("config retry").await.says(0, "No settings of etcd are held back");
    let fail = |why: &str| {
        fake.change(Change::FailedSettings(Some(FailedSettings { digest: Digest::of(b""), why: why.into() })));
    };
    fail("a port was taken");
    let held_back = |_, report: &mut Report| report.notices = notice("settings_failed");
    fake.among_agents("status --json", held_back).await.says(0, r#""failed_settings": "a port was taken""#);
    fake.berth("config retry").await.says(1, "pass --yes");

    let agents = async {
        until(|| fake.record().failed_settings.is_none().then_some(())).await;
        fail("it still is");
    };
    let (ran, ()) = tokio::join!(fake.among_agents("config retry --yes", held_back), agents);
    ran.says(1, "have failed again, since it still is");
    fake.among_agents("config retry --yes", |_, _| ()).await.says(0, "Done");
    assert_eq!(fake.record().failed_settings, None);
}
