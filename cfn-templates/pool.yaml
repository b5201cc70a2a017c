# Written by cfn-templates/generate from source/pool.in. Edit that file, not this one.
AWSTemplateFormatVersion: "2010-09-09"
Description: An etcd cluster kept alive by Berth, with one Auto Scaling group over three pairs of volume and address.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: Cluster}
        Parameters: [ClusterName, Bucket, BucketPrefix]
      - Label: {default: Network}
        Parameters: [VpcId, Subnet0, Zone0, Subnet1, Zone1, Subnet2, Zone2]
      - Label: {default: Addresses}
        Parameters: [AddressKind, DomainName, ServiceName, HostedZoneId]
      - Label: {default: Instances and volumes}
        Parameters: [ImageId, InstanceType, VolumeSize, VolumeIops, VolumeThroughput, VolumeKmsKeyArn, AgentConfig, ExtraUserData]
      - Label: {default: Backups}
        Parameters: [BackupKmsKeyArn, BackupCopyBucket, BackupCopyRegion, BackupCopyPrefix, BackupCopyKmsKeyArn]
      - Label: {default: Software}
        Parameters: [AgentSha256, EtcdVersion, EtcdSha256]
      - Label: {default: Access}
        Parameters: [ClientCidr, PeerCidr, SessionManager, ExtraPolicyArns, PermissionsBoundaryArn]
      - Label: {default: Monitoring}
        Parameters: [CloudWatch, AlarmTopicArn, RunbookUrl]
      - Label: {default: Timeouts}
        Parameters: [CreateTimeout, UpdateTimeout, HookTimeout]

Parameters:
  AddressKind:
    Type: String
    Description: What follows a member from instance to instance, a network interface or an Elastic IP.
    Default: eni
    AllowedValues: [eni, eip]
  Subnet0:
    Type: AWS::EC2::Subnet::Id
    Description: The subnet of etcd-0.
  Zone0:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The zone of Subnet0, for its volume. It cannot be changed later.
  Subnet1:
    Type: AWS::EC2::Subnet::Id
    Description: The subnet of etcd-1.
  Zone1:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The zone of Subnet1, for its volume. It cannot be changed later.
  Subnet2:
    Type: AWS::EC2::Subnet::Id
    Description: The subnet of etcd-2.
  Zone2:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The zone of Subnet2, for its volume. It cannot be changed later.
  ClusterName:
    Type: String
    Description: The cluster's name in tags and in the bucket. Never change it on a running stack.
    AllowedPattern: "[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?"
    ConstraintDescription: must be up to 40 lower-case letters, digits and inner hyphens
  Bucket:
    Type: String
    Description: An existing S3 bucket for the cluster's record, CAs and backups.
    AllowedPattern: "[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
    ConstraintDescription: must be a bucket's name, without s3://
  BucketPrefix:
    Type: String
    Description: What comes before the cluster's name in the bucket, such as etcd/.
    Default: ""
    AllowedPattern: "([A-Za-z0-9_-][A-Za-z0-9._-]*/)*"
    ConstraintDescription: must be empty, or folder names that each end in a slash
  VpcId:
    Type: AWS::EC2::VPC::Id
  DomainName:
    Type: String
    Description: If set, members are known as etcd-0.DOMAIN, etcd-1.DOMAIN and so on. Not for eip.
    Default: ""
    AllowedPattern: "([a-z0-9-]+([.][a-z0-9-]+)*)?"
    ConstraintDescription: must be a lower-case domain with no final dot
  ServiceName:
    Type: String
    Description: If set, one name for the whole cluster, which the agents point at the serving voters.
    Default: ""
    AllowedPattern: "([a-z0-9-]+([.][a-z0-9-]+)*)?"
    ConstraintDescription: must be a lower-case DNS name with no final dot
  HostedZoneId:
    Type: String
    Description: The Route 53 zone for those names. Leave it empty to keep the records yourself.
    Default: ""
    AllowedPattern: "(Z[A-Z0-9]+)?"
  ClientCidr:
    Type: String
    Description: A range that may reach the client and metrics ports, besides the clients' security group.
    Default: ""
    AllowedPattern: "([0-9]{1,3}([.][0-9]{1,3}){3}/[0-9]{1,2})?"
  PeerCidr:
    Type: String
    Description: A range that may reach the client and peer ports. It is for the old members, during `berth migrate`.
    Default: ""
    AllowedPattern: "([0-9]{1,3}([.][0-9]{1,3}){3}/[0-9]{1,2})?"
  ImageId:
    Type: AWS::EC2::Image::Id
    Description: Amazon Linux 2023, Ubuntu 22.04 or later, Debian 12 or later, or an image of your own with the agent.
  AgentSha256:
    Type: String
    Description: The SHA-256 of the agent in the bucket, as `berth upload` prints it. Empty means the image's agent.
    Default: ""
    AllowedPattern: "([0-9a-f]{64})?"
    ConstraintDescription: must be empty, or 64 lower-case hex digits
  EtcdVersion:
    Type: String
    Description: The wanted etcd release, such as 3.5.30. A change upgrades the cluster. Empty means whichever the image has.
    Default: ""
    AllowedPattern: "([0-9]+[.][0-9]+[.][0-9]+)?"
    ConstraintDescription: must be empty, or three numbers with no v in front
  EtcdSha256:
    Type: String
    Description: The SHA-256 of that release's archive in the bucket. Empty means the image's etcd.
    Default: ""
    AllowedPattern: "([0-9a-f]{64})?"
    ConstraintDescription: must be empty, or 64 lower-case hex digits
  InstanceType:
    Type: String
    Default: m6i.large
    AllowedPattern: "[a-z0-9-]+[.][a-z0-9-]+"
  VolumeSize:
    Type: Number
    Description: The size of each member's gp3 volume, in GiB. It can grow, and never shrinks.
    Default: 20
    MinValue: 1
    MaxValue: 16384
  VolumeIops:
    Type: String
    Description: Each volume's IOPS. Empty means gp3's 3000.
    Default: ""
    AllowedPattern: "([1-9][0-9]{3,4})?"
    ConstraintDescription: must be empty, or a number from 3000 to 80000
  VolumeThroughput:
    Type: String
    Description: Each volume's throughput, in MiB/s. Empty means gp3's 125.
    Default: ""
    AllowedPattern: "([1-9][0-9]{2,3})?"
    ConstraintDescription: must be empty, or a number from 125 to 2000
  VolumeKmsKeyArn:
    Type: String
    Description: The key that encrypts the volumes. Empty means the account's default key for EBS.
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be the ARN of a key, not of an alias
  BackupKmsKeyArn:
    Type: String
    Description: The key that encrypts the backups. Empty means the bucket's default encryption.
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be the ARN of a key, not of an alias
  BackupCopyBucket:
    Type: String
    Description: An existing second bucket that gets a copy of the backups.
    Default: ""
    AllowedPattern: "([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?"
    ConstraintDescription: must be empty, or a bucket's name without s3://
  BackupCopyRegion:
    Type: String
    Description: That bucket's region. Empty means this one.
    Default: ""
    AllowedPattern: "([a-z]+(-[a-z]+)+-[0-9]+)?"
    ConstraintDescription: must be empty, or a region such as eu-west-1
  BackupCopyPrefix:
    Type: String
    Description: What comes before the cluster's name in that bucket.
    Default: ""
    AllowedPattern: "([A-Za-z0-9_-][A-Za-z0-9._-]*/)*"
    ConstraintDescription: must be empty, or folder names that each end in a slash
  BackupCopyKmsKeyArn:
    Type: String
    Description: The key that encrypts the copy, in that bucket's region. Empty means its default encryption.
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be the ARN of a key, not of an alias
  AgentConfig:
    Type: String
    Description: Further TOML for the agent, which overrides what this template sets.
    Default: ""
  ExtraUserData:
    Type: String
    Description: Bash commands that run as root before the agent first starts.
    Default: ""
  ExtraPolicyArns:
    Type: CommaDelimitedList
    Description: Managed policies to add to the instances' role.
    Default: ""
  PermissionsBoundaryArn:
    Type: String
    Description: A permissions boundary for that role.
    Default: ""
  SessionManager:
    Type: String
    Description: Whether Session Manager may open a shell on the instances. There is no SSH.
    Default: "true"
    AllowedValues: ["true", "false"]
  CloudWatch:
    Type: String
    Description: Whether the agents publish metrics to CloudWatch, and the stack has alarms on them.
    Default: "true"
    AllowedValues: ["true", "false"]
  AlarmTopicArn:
    Type: String
    Description: An SNS topic that is told when an alarm fires or clears. Empty means that nobody is.
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?"
    ConstraintDescription: must be empty, or the ARN of a standard SNS topic
  RunbookUrl:
    Type: String
    Description: Where your people read Berth's runbooks. Each alarm's description ends in this and a page's name.
    Default: docs/runbooks/
    AllowedPattern: "[!-~]{1,500}/"
    ConstraintDescription: must have no spaces, and end in a slash
  CreateTimeout:
    Type: Number
    Description: Seconds that the stack waits for all new members to serve. It cannot be changed later.
    Default: 3600
    MinValue: 1
    MaxValue: 43200
  UpdateTimeout:
    Type: Number
    Description: Seconds that an update waits for each replaced member to serve again.
    Default: 1800
    MinValue: 1
    MaxValue: 3600
  HookTimeout:
    Type: Number
    Description: Seconds that a terminating instance is kept after its agent's last heartbeat.
    Default: 120
    MinValue: 60
    MaxValue: 7200

Rules:
  EtcdArchiveHasVersion:
    RuleCondition: !Not [!Equals [!Ref EtcdSha256, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref EtcdVersion, ""]]
        AssertDescription: EtcdSha256 needs an EtcdVersion.
  EipHasNoDomain:
    RuleCondition: !Equals [!Ref AddressKind, eip]
    Assertions:
      - Assert: !Equals [!Ref DomainName, ""]
        AssertDescription: With eip, members go by their EC2 host names. Leave DomainName empty.
  HostedZoneHasDomain:
    RuleCondition: !Not [!Equals [!Ref HostedZoneId, ""]]
    Assertions:
      - Assert: !Or [!Not [!Equals [!Ref DomainName, ""]], !Not [!Equals [!Ref ServiceName, ""]]]
        AssertDescription: HostedZoneId needs a DomainName or a ServiceName.
  BackupCopyHasBucket:
    RuleCondition: !Equals [!Ref BackupCopyBucket, ""]
    Assertions:
      - Assert: !And
          - !Equals [!Ref BackupCopyRegion, ""]
          - !Equals [!Ref BackupCopyPrefix, ""]
          - !Equals [!Ref BackupCopyKmsKeyArn, ""]
        AssertDescription: BackupCopyRegion, BackupCopyPrefix and BackupCopyKmsKeyArn need a BackupCopyBucket.
  AlarmTopicHasAlarms:
    RuleCondition: !Not [!Equals [!Ref AlarmTopicArn, ""]]
    Assertions:
      - Assert: !Equals [!Ref CloudWatch, "true"]
        AssertDescription: Without CloudWatch there are no alarms. Leave AlarmTopicArn empty.
  ZonesMatchSubnets:
    Assertions:
      - Assert:
          Fn::Contains: [[!Ref Zone0], {"Fn::ValueOf": [Subnet0, AvailabilityZone]}]
        AssertDescription: Zone0 must be the zone of Subnet0.
      - Assert:
          Fn::Contains: [[!Ref Zone1], {"Fn::ValueOf": [Subnet1, AvailabilityZone]}]
        AssertDescription: Zone1 must be the zone of Subnet1.
      - Assert:
          Fn::Contains: [[!Ref Zone2], {"Fn::ValueOf": [Subnet2, AvailabilityZone]}]
        AssertDescription: Zone2 must be the zone of Subnet2.
  # A group launches into its emptiest zone. Only with equal shares is that always the zone of the free volume.
  ZonesHaveEqualShares:
    RuleCondition: !Or
      - !Equals [!Ref Zone0, !Ref Zone1]
      - !Equals [!Ref Zone0, !Ref Zone2]
      - !Equals [!Ref Zone1, !Ref Zone2]
    Assertions:
      - Assert: !And [!Equals [!Ref Zone0, !Ref Zone1], !Equals [!Ref Zone0, !Ref Zone2]]
        AssertDescription: Use three zones, or one. For any other spread, use cluster.yaml.

Conditions:
  UsesEni: !Equals [!Ref AddressKind, eni]
  UsesEip: !Equals [!Ref AddressKind, eip]
  HasDomain: !Not [!Equals [!Ref DomainName, ""]]
  HasHostedZone: !Not [!Equals [!Ref HostedZoneId, ""]]
  # A record has one owner. An interface's address is fixed, so its record belongs to the stack.
  StackOwnsRecords: !And [!Condition UsesEni, !Condition HasDomain, !Condition HasHostedZone]
  HasServiceName: !Not [!Equals [!Ref ServiceName, ""]]
  AgentOwnsServiceName: !And [!Condition HasServiceName, !Condition HasHostedZone]
  HasClientCidr: !Not [!Equals [!Ref ClientCidr, ""]]
  HasPeerCidr: !Not [!Equals [!Ref PeerCidr, ""]]
  HasVolumeKey: !Not [!Equals [!Ref VolumeKmsKeyArn, ""]]
  HasBackupKey: !Not [!Equals [!Ref BackupKmsKeyArn, ""]]
  HasBackupCopy: !Not [!Equals [!Ref BackupCopyBucket, ""]]
  HasBackupCopyKey: !Not [!Equals [!Ref BackupCopyKmsKeyArn, ""]]
  ConfiguresBackups: !Or [!Condition HasBackupKey, !Condition HasBackupCopy]
  HasExtraPolicies: !Not [!Equals [!Join ["", !Ref ExtraPolicyArns], ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  UsesSessionManager: !Equals [!Ref SessionManager, "true"]
  InUsEast1: !Equals [!Ref AWS::Region, us-east-1]
  UsesCloudWatch: !Equals [!Ref CloudWatch, "true"]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasVolumeIops: !Not [!Equals [!Ref VolumeIops, ""]]
  HasVolumeThroughput: !Not [!Equals [!Ref VolumeThroughput, ""]]
  RepeatsSubnet1: !Equals [!Ref Subnet1, !Ref Subnet0]
  RepeatsSubnet2: !Or [!Equals [!Ref Subnet2, !Ref Subnet0], !Equals [!Ref Subnet2, !Ref Subnet1]]

Resources:
  ClientSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Join this group to reach the etcd cluster
      VpcId: !Ref VpcId

  MemberSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Members of the etcd cluster
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 2379, ToPort: 2379, SourceSecurityGroupId: !Ref ClientSecurityGroup}
        - !If [HasClientCidr, {IpProtocol: tcp, FromPort: 2379, ToPort: 2379, CidrIp: !Ref ClientCidr}, !Ref AWS::NoValue]
        - {IpProtocol: tcp, FromPort: 2381, ToPort: 2382, SourceSecurityGroupId: !Ref ClientSecurityGroup}
        - !If [HasClientCidr, {IpProtocol: tcp, FromPort: 2381, ToPort: 2382, CidrIp: !Ref ClientCidr}, !Ref AWS::NoValue]
        - !If [HasPeerCidr, {IpProtocol: tcp, FromPort: 2379, ToPort: 2380, CidrIp: !Ref PeerCidr}, !Ref AWS::NoValue]

  PeerIngress:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !Ref MemberSecurityGroup
      SourceSecurityGroupId: !Ref MemberSecurityGroup
      IpProtocol: tcp
      FromPort: 2379
      ToPort: 2382

  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref NodeRole]

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: !If [HasExtraPolicies, !Ref ExtraPolicyArns, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: berth-node
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Observe # IAM cannot narrow these calls.
                Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - ec2:DescribeInstances
                  - ec2:DescribeVolumes
                Resource: "*"
              - Sid: ClaimAndFence
                Effect: Allow
                Action: [ec2:AttachVolume, ec2:DetachVolume, ec2:TerminateInstances]
                Resource: "*"
                Condition:
                  StringEquals: {"aws:ResourceTag/berth:cluster": !Ref ClusterName}
              - Sid: MarkVolumes
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
                Condition:
                  StringEquals: {"aws:ResourceTag/berth:cluster": !Ref ClusterName}
                  ForAllValues:StringEquals: {"aws:TagKeys": [berth:state]}
              - Sid: GrowVolumes
                Effect: Allow
                Action: ec2:ModifyVolume
                Resource: "*"
                Condition:
                  StringEquals: {"aws:ResourceTag/berth:cluster": !Ref ClusterName}
              - !If
                - UsesEni
                - {Sid: ObserveInterfaces, Effect: Allow, Action: [ec2:DescribeNetworkInterfaces, ec2:DescribeSubnets], Resource: "*"}
                - !Ref AWS::NoValue
              - !If
                - UsesEip
                - {Sid: ObserveElasticIps, Effect: Allow, Action: ec2:DescribeAddresses, Resource: "*"}
                - !Ref AWS::NoValue
              - !If
                - UsesEni
                - Sid: MoveInterfaces
                  Effect: Allow
                  Action: [ec2:AttachNetworkInterface, ec2:DetachNetworkInterface]
                  Resource: "*"
                  Condition:
                    StringEquals: {"aws:ResourceTag/berth:cluster": !Ref ClusterName}
                - !Ref AWS::NoValue
              - !If
                - UsesEip
                - Sid: MoveElasticIps
                  Effect: Allow
                  Action: [ec2:AssociateAddress, ec2:DisassociateAddress]
                  Resource: "*"
                  Condition:
                    StringEquals: {"aws:ResourceTag/berth:cluster": !Ref ClusterName}
                - !Ref AWS::NoValue
              - !If
                - UsesEip
                - Sid: OntoPrimaryInterfaces
                  Effect: Allow
                  Action: [ec2:AssociateAddress, ec2:DisassociateAddress]
                  Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  Condition:
                    StringEquals: {"aws:ResourceTag/berth:node-of": !Ref ClusterName}
                - !Ref AWS::NoValue
              - !If
                - AgentOwnsServiceName
                - Sid: PointServiceName
                  Effect: Allow
                  Action: route53:ChangeResourceRecordSets
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${HostedZoneId}
                  Condition:
                    ForAllValues:StringLike:
                      route53:ChangeResourceRecordSetsNormalizedRecordNames: [!Ref ServiceName]
                      route53:ChangeResourceRecordSetsRecordTypes: [A]
                - !Ref AWS::NoValue
              - !If
                - AgentOwnsServiceName
                - Sid: ReadServiceName
                  Effect: Allow
                  Action: route53:ListResourceRecordSets
                  Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${HostedZoneId}
                - !Ref AWS::NoValue
              - Sid: LeaveAndReplace
                Effect: Allow
                Action:
                  - autoscaling:CompleteLifecycleAction
                  - autoscaling:RecordLifecycleActionHeartbeat
                  - autoscaling:TerminateInstanceInAutoScalingGroup
                Resource: "*"
                Condition:
                  StringEquals: {"aws:ResourceTag/berth:cluster": !Ref ClusterName}
              - Sid: Signal
                Effect: Allow
                Action: [cloudformation:DescribeStacks, cloudformation:SignalResource]
                Resource: !Ref AWS::StackId
              - Sid: ReadObjects
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/*
              - Sid: WriteObjects # Not the staged agent and templates, which others run.
                Effect: Allow
                Action: s3:PutObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/backups/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/clients/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/failures/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/pki/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/record.json
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/reports/*
              - Sid: ArchiveEtcd # Only with If-None-Match, so that no node can spoil an archive that is there.
                Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/software/etcd-*
                Condition:
                  "Null": {"s3:if-none-match": "false"}
              - Sid: AddEvents
                Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/events/*
                Condition:
                  "Null": {"s3:if-none-match": "false"}
              - Sid: DeleteObjects
                Effect: Allow
                Action: s3:DeleteObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/backups/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/clients/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/events/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/imports/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/reports/*
              - Sid: AbortUploads
                Effect: Allow
                Action: s3:AbortMultipartUpload
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${BucketPrefix}${ClusterName}/backups/*
              # S3 tells a missing key from a forbidden one only to those who may list, and a GET has no prefix.
              - Sid: ListObjects
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
                Condition:
                  StringLikeIfExists: {"s3:prefix": !Sub "${BucketPrefix}${ClusterName}/*"}
              - !If
                - HasBackupKey
                - Sid: UseBackupKey
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref BackupKmsKeyArn
                  Condition:
                    StringLike: {"kms:ViaService": "s3.*.amazonaws.com*"}
                - !Ref AWS::NoValue
              - !If
                - HasBackupCopy
                - Sid: KeepCopy
                  Effect: Allow
                  Action: [s3:AbortMultipartUpload, s3:DeleteObject, s3:PutObject]
                  Resource: !Sub arn:${AWS::Partition}:s3:::${BackupCopyBucket}/${BackupCopyPrefix}${ClusterName}/backups/*
                - !Ref AWS::NoValue
              - !If
                - HasBackupCopy
                - Sid: ListCopy
                  Effect: Allow
                  Action: s3:ListBucket
                  Resource: !Sub arn:${AWS::Partition}:s3:::${BackupCopyBucket}
                  Condition:
                    StringLike: {"s3:prefix": !Sub "${BackupCopyPrefix}${ClusterName}/backups/*"}
                - !Ref AWS::NoValue
              - !If
                - HasBackupCopyKey
                - Sid: UseCopyKey
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref BackupCopyKmsKeyArn
                  Condition:
                    StringLike: {"kms:ViaService": "s3.*.amazonaws.com*"}
                - !Ref AWS::NoValue
              - !If
                - UsesCloudWatch
                - Sid: PublishMetrics # Metrics have no ARNs, so the namespace is all that IAM can narrow.
                  Effect: Allow
                  Action: cloudwatch:PutMetricData
                  Resource: "*"
                  Condition:
                    StringEquals: {"cloudwatch:namespace": Berth}
                - !Ref AWS::NoValue
              # The account's default key may be one that it manages itself.
              - Sid: UseVolumeKey
                Effect: Allow
                Action: [kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:GenerateDataKeyWithoutPlaintext]
                Resource: !If [HasVolumeKey, !Ref VolumeKmsKeyArn, "*"]
                Condition:
                  StringLike: {"kms:ViaService": !Sub "ec2.${AWS::Region}.amazonaws.com*"}
              - !If
                - UsesSessionManager
                - Sid: SessionManager
                  Effect: Allow
                  Action:
                    - ssm:UpdateInstanceInformation
                    - ssmmessages:CreateControlChannel
                    - ssmmessages:CreateDataChannel
                    - ssmmessages:OpenControlChannel
                    - ssmmessages:OpenDataChannel
                  Resource: "*"
                - !Ref AWS::NoValue

  # ---- etcd-0 ----

  Volume0:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: !Ref Zone0
      VolumeType: gp3
      Size: !Ref VolumeSize
      Iops: !If [HasVolumeIops, !Ref VolumeIops, !Ref AWS::NoValue]
      Throughput: !If [HasVolumeThroughput, !Ref VolumeThroughput, !Ref AWS::NoValue]
      Encrypted: true
      KmsKeyId: !If [HasVolumeKey, !Ref VolumeKmsKeyArn, !Ref AWS::NoValue]
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-0}]

  Interface0:
    Type: AWS::EC2::NetworkInterface
    Condition: UsesEni
    Properties:
      SubnetId: !Ref Subnet0
      GroupSet: [!Ref MemberSecurityGroup]
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-0}]

  ElasticIp0:
    Type: AWS::EC2::EIP
    Condition: UsesEip
    Properties:
      Domain: vpc
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-0}]

  Record0:
    Type: AWS::Route53::RecordSet
    Condition: StackOwnsRecords
    Properties:
      HostedZoneId: !Ref HostedZoneId
      Name: !Sub etcd-0.${DomainName}.
      Type: A
      TTL: "10"
      ResourceRecords: [!GetAtt Interface0.PrimaryPrivateIpAddress]

  # ---- etcd-1 ----

  Volume1:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: !Ref Zone1
      VolumeType: gp3
      Size: !Ref VolumeSize
      Iops: !If [HasVolumeIops, !Ref VolumeIops, !Ref AWS::NoValue]
      Throughput: !If [HasVolumeThroughput, !Ref VolumeThroughput, !Ref AWS::NoValue]
      Encrypted: true
      KmsKeyId: !If [HasVolumeKey, !Ref VolumeKmsKeyArn, !Ref AWS::NoValue]
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-1}]

  Interface1:
    Type: AWS::EC2::NetworkInterface
    Condition: UsesEni
    Properties:
      SubnetId: !Ref Subnet1
      GroupSet: [!Ref MemberSecurityGroup]
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-1}]

  ElasticIp1:
    Type: AWS::EC2::EIP
    Condition: UsesEip
    Properties:
      Domain: vpc
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-1}]

  Record1:
    Type: AWS::Route53::RecordSet
    Condition: StackOwnsRecords
    Properties:
      HostedZoneId: !Ref HostedZoneId
      Name: !Sub etcd-1.${DomainName}.
      Type: A
      TTL: "10"
      ResourceRecords: [!GetAtt Interface1.PrimaryPrivateIpAddress]

  # ---- etcd-2 ----

  Volume2:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: !Ref Zone2
      VolumeType: gp3
      Size: !Ref VolumeSize
      Iops: !If [HasVolumeIops, !Ref VolumeIops, !Ref AWS::NoValue]
      Throughput: !If [HasVolumeThroughput, !Ref VolumeThroughput, !Ref AWS::NoValue]
      Encrypted: true
      KmsKeyId: !If [HasVolumeKey, !Ref VolumeKmsKeyArn, !Ref AWS::NoValue]
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-2}]

  Interface2:
    Type: AWS::EC2::NetworkInterface
    Condition: UsesEni
    Properties:
      SubnetId: !Ref Subnet2
      GroupSet: [!Ref MemberSecurityGroup]
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-2}]

  ElasticIp2:
    Type: AWS::EC2::EIP
    Condition: UsesEip
    Properties:
      Domain: vpc
      Tags: [{Key: berth:cluster, Value: !Ref ClusterName}, {Key: berth:name, Value: etcd-2}]

  Record2:
    Type: AWS::Route53::RecordSet
    Condition: StackOwnsRecords
    Properties:
      HostedZoneId: !Ref HostedZoneId
      Name: !Sub etcd-2.${DomainName}.
      Type: A
      TTL: "10"
      ResourceRecords: [!GetAtt Interface2.PrimaryPrivateIpAddress]

  # ---- The instances ----

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref ImageId
        InstanceType: !Ref InstanceType
        IamInstanceProfile: {Arn: !GetAtt NodeProfile.Arn}
        MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 1}
        NetworkInterfaces:
          - DeviceIndex: 0
            DeleteOnTermination: true
            Groups: [!Ref MemberSecurityGroup]
            AssociatePublicIpAddress: !If [UsesEip, true, !Ref AWS::NoValue]
        TagSpecifications:
          - {ResourceType: network-interface, Tags: [{Key: berth:node-of, Value: !Ref ClusterName}]}
        UserData:
          Fn::Base64: !Sub
            - |
              #!/bin/bash
              # shellcheck disable=SC2016,SC2154,SC2317
              set -euo pipefail
              umask 022
              mkdir -p /etc/berth/config.d
              cat >/etc/berth/config.toml <<'EOF_CONFIG'
              ${Config}
              EOF_CONFIG

              ask_aws() {
                  python3 -Iu - "$@" <<'EOF_PYTHON'
              import hashlib, hmac, json, os, re, sys, time
              from urllib.error import HTTPError
              from urllib.parse import quote, urlencode, urlsplit
              from urllib.request import ProxyHandler, Request, build_opener, urlopen

              env = os.environ.get
              config = dict(re.findall(r'(?m)^(\w+) *= *"(.*)"', open("/etc/berth/config.toml").read()))
              root = re.sub("/+", "/", f"{config['bucket']}/{config.get('prefix', '')}/{config['cluster']}/")


              def sha256(data: bytes) -> str:
                  return hashlib.sha256(data).hexdigest()


              def metadata(path: str) -> str:
                  if env("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
                      sys.exit("berth: AWS_EC2_METADATA_DISABLED is set")
                  base = env("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254").rstrip("/") + "/latest/"
                  send, name = build_opener(ProxyHandler({})).open, "X-aws-ec2-metadata-token"
                  token = send(Request(base + "api/token", None, {name + "-ttl-seconds": "60"}, method="PUT"), None, 5).read()
                  return str(send(Request(base + "meta-data/" + path, None, {name: token}), None, 5).read(), "utf-8")


              def call(service: str, method: str, path: str, body: str = "") -> bytes:
                  region, roles = metadata("placement/region"), "iam/security-credentials/"
                  keys = json.loads(metadata(roles + metadata(roles)))
                  base = env("AWS_ENDPOINT_URL") or f"https://{service}.{region}.{metadata('services/domain')}"
                  url = urlsplit(base.rstrip("/") + "/" + quote(path))
                  now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), sha256(body.encode())
                  headers = {
                      "content-type": "application/" + ("json" if path else "x-www-form-urlencoded"),
                      "host": url.netloc,
                      "x-amz-content-sha256": digest,
                      "x-amz-date": now,
                      "x-amz-security-token": keys["Token"],
                  }
                  names, scope = ";".join(headers), f"{now[:8]}/{region}/{service}/aws4_request"
                  canonical = "\n".join([method, url.path, "", *map(":".join, headers.items()), "", names, digest])
                  key = b"AWS4" + keys["SecretAccessKey"].encode()
                  for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(canonical.encode())}"]:
                      key = hmac.digest(key, part.encode(), "sha256")
                  headers["authorization"] = (
                      f"AWS4-HMAC-SHA256 Credential={keys['AccessKeyId']}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
                  )
                  return bytes(urlopen(Request(url.geturl(), body.encode() or None, headers, method=method), timeout=20).read())


              def cause(error: Exception) -> str:
                  return str(getattr(error, "reason", type(error).__name__))


              def tell(form: str, reason: str) -> None:
                  me = metadata("instance-id")
                  signal = {"Status": "FAILURE", "UniqueId": me}
                  if form == "bucket":
                      call("s3", "PUT", f"{root}failures/{me}.json", json.dumps({"format": 1, "reason": reason}))
                  elif form == "handle_url":
                      body = json.dumps({**signal, "Reason": reason, "Data": me}).encode()
                      urlopen(Request(config[form], body, {"Content-Type": ""}, method="PUT"), timeout=20)
                  else:
                      signal.update(Action="SignalResource", Version="2010-05-15", StackName=config["stack"])
                      call("cloudformation", "POST", "", urlencode({**signal, "LogicalResourceId": config[form]}))


              def fail(reason: str) -> None:
                  print("berth: FAILURE:", reason)
                  signals = [form for form in ("handle_url", "wait_condition", "group") if config.get(form)]
                  left = signals and ["bucket", *signals]
                  for pause in 0, 1, 2, 4:
                      time.sleep(pause if left else 0)
                      for form in left[:]:
                          try:
                              tell(form, reason[:600])
                              left.remove(form)
                          except Exception as error:
                              print(f"berth: cannot tell the {form}: {cause(error)}")


              def fetch(digest: str, file: str) -> None:
                  path, began, told = f"{root}software/berth-{digest}", time.monotonic(), False
                  while True:
                      try:
                          agent = call("s3", "GET", path)
                          if sha256(agent) == digest:
                              with open(file, "wb") as out:
                                  out.write(agent)
                              return
                          problem, patience = "its SHA-256 differs", 0
                      except Exception as error:
                          status = error.code if isinstance(error, HTTPError) and digest in error.url else 0
                          problem, patience = cause(error), {404: 0, 403: 60}.get(status, 600)
                      waited = time.monotonic() - began
                      reason = f"cannot fetch s3://{path}: {problem}; check `berth upload`, the role and the route to S3"
                      if waited >= patience and not told:
                          told = True
                          fail(reason)
                      else:
                          print("berth:", reason)
                      time.sleep(min(1 + waited / 8, 60))


              if sys.argv[1] == "fetch":
                  fetch(*sys.argv[2:])
              else:
                  fail(*sys.argv[2:])
              EOF_PYTHON
              }
              trouble="cannot install the agent"
              trap '(($? == 0)) || ask_aws fail "$trouble"' EXIT

              digest='${AgentSha256}'
              if [[ $digest ]]; then
                  if ! sha256sum --check --status <<<"$digest  /usr/bin/berth" 2>/dev/null; then
                      ask_aws fetch "$digest" /usr/bin/.berth
                      chmod 755 /usr/bin/.berth
                      mv /usr/bin/.berth /usr/bin/berth
                  fi
                  trouble="berth install failed; the agent must be built for $(uname -m), and the image needs glibc 2.34"
                  /usr/bin/berth install
              fi

              trouble="cannot write AgentConfig"
              base64 -d <<<'${AgentConfigBase64}' >/etc/berth/config.d/50-stack.toml

              trouble="ExtraUserData failed; see /var/log/cloud-init-output.log"
              bash -euo pipefail -c "$(sed '1,/^exit$/d' "$0")" ExtraUserData

              trouble="the image has no agent; set AgentSha256, or install the package"
              test -x /usr/bin/berth
              if ! systemctl enable --now berth.service; then
                  trouble="berth.service does not start: $(/usr/bin/berth config check 2>&1 | head -c 600)"
                  exit 1
              fi
              exit
              ${ExtraUserData}
            - AgentConfigBase64: !Base64 {Ref: AgentConfig}
              Config: !Sub
                - |-
                  cluster = "${ClusterName}"
                  bucket = "${Bucket}"
                  prefix = "${BucketPrefix}"${Backup}${Metrics}
                  [etcd]
                  version = "${EtcdVersion}"
                  sha256 = "${EtcdSha256}"
                  [address]
                  kind = "${AddressKind}"
                  domain = "${DomainName}"
                  service_name = "${ServiceName}"
                  hosted_zone_id = "${HostedZoneId}"
                  manage_records = ${ManageRecords}
                  [signal]
                  stack = "${AWS::StackId}"
                  group = "Group"
                  handle_url = "${ReadyHandle}"
                # Each is left out unless it is needed, so that an agent without that table still takes the config.
                - Backup: !If
                    - ConfiguresBackups
                    - !Sub |-

                      [backup]
                      kms_key = "${BackupKmsKeyArn}"
                      copy_bucket = "${BackupCopyBucket}"
                      copy_region = "${BackupCopyRegion}"
                      copy_prefix = "${BackupCopyPrefix}"
                      copy_kms_key = "${BackupCopyKmsKeyArn}"
                    - ""
                  Metrics: !If [UsesCloudWatch, "\n[metrics]\ncloudwatch = true", ""]
                  ManageRecords: !If [AgentOwnsServiceName, '"service"', "false"]

  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: [PeerIngress, Volume0, Volume1, Volume2]
    Metadata:
      # DependsOn cannot name what may not exist.
      Needs:
        - !If [UsesEni, [!Ref Interface0, !Ref Interface1, !Ref Interface2], ""]
        - !If [UsesEip, [!Ref ElasticIp0, !Ref ElasticIp1, !Ref ElasticIp2], ""]
        - !If [StackOwnsRecords, [!Ref Record0, !Ref Record1, !Ref Record2], ""]
    Properties:
      MinSize: "3"
      MaxSize: "3"
      DesiredCapacity: "3"
      VPCZoneIdentifier:
        - !Ref Subnet0
        - !If [RepeatsSubnet1, !Ref AWS::NoValue, !Ref Subnet1]
        - !If [RepeatsSubnet2, !Ref AWS::NoValue, !Ref Subnet2]
      # An instance that fell back to another zone would find no volume there.
      AvailabilityZoneDistribution: {CapacityDistributionStrategy: balanced-only}
      LaunchTemplate:
        LaunchTemplateId: !Ref LaunchTemplate
        Version: !GetAtt LaunchTemplate.LatestVersionNumber
      LifecycleHookSpecificationList:
        - LifecycleHookName: berth-leave
          LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
          HeartbeatTimeout: !Ref HookTimeout
          DefaultResult: CONTINUE
      Tags:
        - {Key: Name, Value: !Sub "${ClusterName}-etcd", PropagateAtLaunch: true}
        - {Key: berth:cluster, Value: !Ref ClusterName, PropagateAtLaunch: true}
        - {Key: berth:size, Value: "3", PropagateAtLaunch: false}
        - {Key: berth:bucket, Value: !Sub "${Bucket}/${BucketPrefix}", PropagateAtLaunch: false}
    UpdatePolicy:
      AutoScalingRollingUpdate:
        MaxBatchSize: 1
        MinInstancesInService: 2
        WaitOnResourceSignals: true
        PauseTime: !Sub PT${UpdateTimeout}S
        SuspendProcesses: [HealthCheck, ReplaceUnhealthy, AZRebalance, AlarmNotification, ScheduledActions]

  ReadyHandle:
    Type: AWS::CloudFormation::WaitConditionHandle

  Ready:
    Type: AWS::CloudFormation::WaitCondition
    DependsOn: Group
    Properties:
      Handle: !Ref ReadyHandle
      Count: 3
      Timeout: !Ref CreateTimeout

  # ---- Alarms ----

  # They come once an agent publishes, and go before the agents do. Two take silence for failure; the others then have
  # no data, which is no news of its own.

  SilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-silence
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: no agent reports. Runbook: ${RunbookUrl}silence.md"
      Namespace: Berth
      MetricName: Heartbeat
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      Period: 60
      EvaluationPeriods: 3
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NoWritesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-no-writes
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: no agent reports that writes work. Runbook: ${RunbookUrl}no-quorum.md"
      Namespace: Berth
      MetricName: Writable
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Maximum
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      Period: 60
      EvaluationPeriods: 2
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NoRedundancyAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-no-redundancy
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: one more failure stops writes. Runbook: ${RunbookUrl}member-down.md"
      Namespace: Berth
      MetricName: FailuresTolerated
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Maximum
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      Period: 60
      EvaluationPeriods: 15
      TreatMissingData: missing
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  BackupLagAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-backup-lag
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: a write has waited 15 minutes for its backup. Runbook: ${RunbookUrl}backups.md"
      Namespace: Berth
      MetricName: BackupLag
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Minimum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      Period: 60
      EvaluationPeriods: 2
      TreatMissingData: missing
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DatabaseFullAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-database-full
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: a database is above 90% of its quota. Runbook: ${RunbookUrl}database-full.md"
      Namespace: Berth
      MetricName: QuotaUsed
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Maximum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 90
      Period: 60
      EvaluationPeriods: 3
      TreatMissingData: missing
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DiskFullAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-disk-full
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: a volume is more than 90% full. Runbook: ${RunbookUrl}disk-full.md"
      Namespace: Berth
      MetricName: DiskUsed
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Maximum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 90
      Period: 60
      EvaluationPeriods: 3
      TreatMissingData: missing
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  CertificatesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: UsesCloudWatch
    DependsOn: Ready
    Properties:
      AlarmName: !Sub ${AWS::StackName}-certificates
      AlarmDescription: !Sub "etcd cluster ${ClusterName}: a member's certificate expires within 7 days. Runbook: ${RunbookUrl}certificates.md"
      Namespace: Berth
      MetricName: CertificateDays
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Minimum
      ComparisonOperator: LessThanThreshold
      Threshold: 7
      Period: 60
      EvaluationPeriods: 3
      TreatMissingData: missing
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  ClusterName:
    Description: For berth --cluster.
    Value: !Ref ClusterName
  Bucket:
    Description: For berth --bucket.
    Value: !Ref Bucket
  ServiceEndpoint:
    Condition: HasServiceName
    Description: One client URL for all the serving voters.
    Value: !Sub https://${ServiceName}:2379
  ClientSecurityGroup:
    Description: Instances in this group can reach the client and metrics ports.
    Value: !Ref ClientSecurityGroup
  MemberSecurityGroup:
    Description: The members' group, for rules of your own.
    Value: !Ref MemberSecurityGroup
  NodeRoleArn:
    Description: The instances' role, for bucket and key policies.
    Value: !GetAtt NodeRole.Arn
  Endpoints:
    Description: The client URLs, separated by commas.
    Value: !Join
      - ","
      -
        - !If
          - UsesEip
          - !Sub
            - https://ec2-${Ip}.${Zone}.${AWS::URLSuffix}:2379
            - Ip: !Join ["-", !Split [".", !Ref ElasticIp0]]
              Zone: !If [InUsEast1, compute-1, !Sub "${AWS::Region}.compute"]
          - !If
            - HasDomain
            - !Sub https://etcd-0.${DomainName}:2379
            - !Sub https://${Interface0.PrimaryPrivateIpAddress}:2379
        - !If
          - UsesEip
          - !Sub
            - https://ec2-${Ip}.${Zone}.${AWS::URLSuffix}:2379
            - Ip: !Join ["-", !Split [".", !Ref ElasticIp1]]
              Zone: !If [InUsEast1, compute-1, !Sub "${AWS::Region}.compute"]
          - !If
            - HasDomain
            - !Sub https://etcd-1.${DomainName}:2379
            - !Sub https://${Interface1.PrimaryPrivateIpAddress}:2379
        - !If
          - UsesEip
          - !Sub
            - https://ec2-${Ip}.${Zone}.${AWS::URLSuffix}:2379
            - Ip: !Join ["-", !Split [".", !Ref ElasticIp2]]
              Zone: !If [InUsEast1, compute-1, !Sub "${AWS::Region}.compute"]
          - !If
            - HasDomain
            - !Sub https://etcd-2.${DomainName}:2379
            - !Sub https://${Interface2.PrimaryPrivateIpAddress}:2379
