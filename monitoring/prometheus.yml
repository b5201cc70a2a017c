# Scrapes every Berth cluster in one region. Run it outside the Kubernetes cluster that this etcd serves, on a host
# that is in the stack's ClientSecurityGroup and may call ec2:DescribeInstances and ec2:DescribeAvailabilityZones.
#
# The rules and the dashboard need the two jobs' names and the label berth_cluster.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: berth
    ec2_sd_configs:
      - region: eu-west-1
        port: 2382
        refresh_interval: 60s
        filters: &running
          - {name: tag-key, values: ["berth:cluster"]}
          - {name: instance-state-name, values: [running]}
    relabel_configs: &labels
      - {source_labels: [__meta_ec2_tag_berth_cluster], target_label: berth_cluster}
      - {source_labels: [__meta_ec2_instance_id], target_label: instance}
      - {source_labels: [__meta_ec2_availability_zone], target_label: zone}

  - job_name: berth-etcd
    ec2_sd_configs:
      - region: eu-west-1
        port: 2381
        refresh_interval: 60s
        filters: *running
    relabel_configs: *labels
