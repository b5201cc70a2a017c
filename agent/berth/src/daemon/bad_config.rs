//! Tells a waiting stack that this boot cannot succeed, so that it need not sit out its timeout.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_core::config::{self, Config, ConfigErrors, SignalConfig};
use berth_core::model::{Fault, FaultKind, SignalForm, Verdict};
use berth_core::step::{CloudStep, Done, Step};
use futures::future::join_all;
use tracing::{info, warn};

use crate::aws::{Aws, Metadata, load_sdk_config};
use crate::bucket::Bucket;
use crate::config_file::read_small_file;
use crate::host::Machine;

/// `systemctl start` is waiting meanwhile.
const DEADLINE: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The templates write the main file, and users' text goes into `config.d`. So the main file alone is usually sound.
pub async fn signal_failure(path: &Path, errors: &ConfigErrors) {
    let alone = read_small_file(path).ok().and_then(|bytes| config::read(&[(String::new(), bytes)]).ok());
    let Some(config) = alone.filter(|config| !forms(&config.signal).is_empty()) else { return };
    match tokio::time::timeout(DEADLINE, send(Arc::new(config), errors.to_string())).await {
        Ok(Ok(())) => {}
        Ok(Err(fault)) => warn!("cannot signal FAILURE: {fault}"),
        Err(_) => warn!("gave up signalling FAILURE, so the stack will wait until its timeout"),
    }
}

fn forms(signal: &SignalConfig) -> Vec<SignalForm> {
    let configured = [
        (SignalForm::Group, signal.group.is_some()),
        (SignalForm::WaitCondition, signal.wait_condition.is_some()),
        (SignalForm::Handle, signal.handle_url.is_some()),
    ];
    configured.into_iter().filter_map(|(form, is)| is.then_some(form)).collect()
}

async fn send(config: Arc<Config>, reason: String) -> Result<(), Fault> {
    let metadata = Metadata::new()?;
    let me = persist(async || metadata.me().await).await?;
    // An instance that has had its say is no concern of a later stack operation.
    let signalled =
        Machine::new(config.clone()).load_notes(&me.instance).map(|notes| notes.signalled).unwrap_or_default();
    let mut forms = forms(&config.signal);
    forms.retain(|form| !signalled.contains_key(form));

    let sdk = load_sdk_config(Some(me.region.clone())).await;
    if !forms.is_empty() {
        Bucket::new(&sdk, &config.bucket, &config.prefix, &config.cluster).note_failure(&me.instance, &reason).await;
    }
    let aws = Aws::new(&sdk, config, me);
    let signal = async |form| {
        let signal = CloudStep::Signal { form, verdict: Verdict::Failure, reason: reason.clone() };
        let step = Step::from(signal.clone());
        match persist(async || aws.execute(signal.clone()).await).await {
            Ok(Done::NothingToDo) => {}
            Ok(_) => info!(outcome = "done", step = step.kind(), "done: {step}"),
            Err(fault) => warn!(outcome = "failed", step = step.kind(), "failed: {step}: {fault}"),
        }
    };
    join_all(forms.into_iter().map(signal)).await;
    Ok(())
}

/// Tries until the answer is one that will not change.
async fn persist<T>(attempt: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
    loop {
        match attempt().await {
            Err(Fault { kind: FaultKind::Undecided | FaultKind::Throttled, .. }) => {
                tokio::time::sleep(RETRY_AFTER).await
            }
            result => return result,
        }
    }
}
