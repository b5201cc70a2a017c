//! etcd's downgrade API, as 3.6 has it.

use berth_core::etcd::EtcdVersion;
use berth_core::step::Done;
use etcd_client::{Client, DowngradeOptions, StatusResponse};

use super::error::{Answer, CallError};
use super::probe::series_in;

pub(super) async fn downgrade(client: Client, to: EtcdVersion) -> Result<Done, CallError> {
    let mut client = client.maintenance_client();
    let status = client.status().await?;
    // 3.5 would take the call, and then neither lower the version nor answer.
    if !status.version().parse::<EtcdVersion>().is_ok_and(|running| running.can_downgrade_to(to)) {
        return Ok(Done::Damaged(format!("etcd {} cannot downgrade to {to}", status.version())));
    }
    let target = format!("{}.{}", to.major, to.minor);
    let begin = async {
        client.downgrade(DowngradeOptions::Validate(target.clone())).await?;
        client.downgrade(DowngradeOptions::Enable(target)).await
    };
    match begin.await.map_err(CallError::from) {
        Ok(_) => Ok(Done::Plain),
        // A downgrade lowers the cluster's version, and from then on etcd calls its target invalid. Validating has
        // brought the member up to date, so its status tells a repeat from a refusal.
        Err(error) if error.answer() == Some(Answer::NoDowngrade) => {
            let is_repeat = is_bound_for(&client.status().await?, to);
            Ok(if is_repeat { Done::NothingToDo } else { Done::Damaged(error.to_string()) })
        }
        Err(error) => Err(error),
    }
}

fn is_bound_for(status: &StatusResponse, to: EtcdVersion) -> bool {
    let target = status.downgrade_info().filter(|info| info.enabled()).map(|info| info.target_version());
    series_in(target.unwrap_or(status.storage_version())) == Some(to.series())
}
