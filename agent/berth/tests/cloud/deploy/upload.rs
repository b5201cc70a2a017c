//! `berth upload`, and where etcd comes from.

use berth_cloud::cloudformation::{CLUSTER_TEMPLATE, POOL_TEMPLATE, StackSpec};

use super::*;

const UPLOAD: &str = "upload --bucket lab --agent agent";

#[tokio::test]
async fn it_stages_the_files_once_and_prints_parameters_that_the_template_takes() {
    let desk = Desk::start().await;
    let archive = release("etcd-v3.5.30-linux-amd64");
    desk.write("etcd.tgz", &archive);
    let command = format!("{UPLOAD} --prefix team --etcd etcd.tgz --template pool --json");
    let dry = desk.run(&format!("{command} --dry-run")).await;
    assert_eq!((dry.code, desk.writes()), (0, 0));
    for _ in 0..2 {
        let ran = desk.run(&command).await;
        assert_eq!((ran.code, &ran.out, desk.writes()), (0, &dry.out, 3), "{ran:#?}");
    }

    let mut printed: BTreeMap<String, String> = serde_json::from_str(&dry.out).unwrap();
    let (url, mut cloud) = (printed.remove("TemplateURL").unwrap(), desk.fake.cloud());
    assert_eq!(printed["AgentSha256"], Digest::of(&program(X86)).to_string());
    for (key, content) in [
        (url.strip_prefix("https://s3.us-east-1.amazonaws.com/lab/").unwrap().to_owned(), POOL_TEMPLATE.into()),
        (format!("team/lab/software/berth-{}", printed["AgentSha256"]), program(X86)),
        (format!("team/lab/software/etcd-3.5.30-{}.tar.gz", printed["EtcdSha256"]), archive),
    ] {
        assert_eq!(*cloud.get_object(NAME, &key).unwrap().body, content);
    }
    let spec = printed.iter().fold(StackSpec::pool(&cloud, NAME), |spec, (name, value)| spec.parameter(name, value));
    cloud.create_stack(spec).unwrap();
}

#[tokio::test]
async fn the_agent_is_this_binary_unless_another_is_named() {
    let desk = Desk::start().await;
    let summed = Command::new("sha256sum").arg(env!("CARGO_BIN_EXE_berth")).output().await.unwrap().stdout;
    let wanted = format!("AgentSha256={}\n", String::from_utf8_lossy(&summed[..64]));
    desk.run("upload --etcd image --dry-run").await.says(0, &wanted);
}

#[tokio::test]
async fn an_etcd_that_is_not_what_it_should_be_is_not_staged() {
    let desk = Desk::start().await;
    let archive = release("etcd-v3.5.30-linux-amd64");
    desk.write("cut.tgz", &archive[..archive.len() - 4]);
    desk.write("arm.tgz", release("etcd-v3.5.30-linux-arm64"));
    for (flags, words) in [
        (format!("--etcd-source http://{MIRROR}/altered"), "and its release says"),
        (format!("--etcd-source http://me:hush-hush@{MIRROR}/empty"), "HTTP 404"),
        ("--etcd-source .".into(), "lacks that etcd"),
        ("--etcd 3.3".into(), "Berth runs etcd 3.4 to 3.7"),
        ("--etcd 3.5.2".into(), "use 3.5.28 or later"),
        ("--etcd cut.tgz".into(), "not a whole .tar.gz"),
        ("--etcd arm.tgz".into(), "this etcd is for arm64, and the instances are x86_64"),
        ("--etcd missing.tgz".into(), "cannot use missing.tgz as etcd"),
    ] {
        let ran = desk.run(&format!("{UPLOAD} {flags}")).await;
        ran.says(1, words);
        assert!(!ran.err.contains("hush-hush"), "{ran:#?}");
    }
    assert_eq!(desk.writes(), 0);
}

#[tokio::test]
async fn a_stack_from_before_cloudwatch_gets_it_only_with_an_agent_that_knows_it() {
    let desk = Desk::start().await;
    let staged = desk.run(&format!("{UPLOAD} --etcd image --json")).await;
    let mut printed: BTreeMap<String, String> = serde_json::from_str(&staged.out).unwrap();
    printed.remove("TemplateURL");
    let earlier =
        CLUSTER_TEMPLATE.replace("\n  CloudWatch:", "\n  Earlier:").replace("!Ref CloudWatch", "!Ref Earlier");
    let spec = StackSpec { name: STACK.into(), template: earlier, ..StackSpec::cluster(&desk.fake.cloud(), NAME) };
    let spec = printed.iter().fold(spec, |spec, (name, value)| spec.parameter(name, value));
    desk.fake.cloud().create_stack(spec).unwrap();
    desk.agents.settle();

    desk.run("deploy --dry-run --parameter CloudWatch=true").await.says(1, "CloudWatch");
    assert_eq!(desk.status(), "CREATE_COMPLETE");
    desk.update("--template cluster").await;
    assert_eq!(desk.parameters()["CloudWatch"], "false");
}
