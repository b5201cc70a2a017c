AWSTemplateFormatVersion: "2010-09-09"
Description: A bucket for the records, CAs, backups and software of Berth clusters. It outlives this stack.

Parameters:
  BucketName:
    Type: String
    Description: A name that no other bucket in AWS has. Never change it on an existing stack.
    AllowedPattern: "[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
    ConstraintDescription: must be 3 to 63 lower-case letters, digits, dots and hyphens
  KmsKeyArn:
    Type: String
    Description: The key that encrypts the objects. Empty means S3's own. Whoever uses the bucket needs access to it.
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be the ARN of a key, not of an alias
  OldVersionDays:
    Type: Number
    Description: How long an object that was overwritten or deleted can be brought back.
    Default: 30
    MinValue: 1

Conditions:
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Ref BucketName
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            # Without a bucket key, each report would cost a call to KMS.
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          # No rule may expire a current object: the record and the CAs can be years old.
          - Id: ExpireOldVersions
            Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: !Ref OldVersionDays}
            ExpiredObjectDeleteMarker: true
          - Id: AbortUnfinishedUploads
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

Outputs:
  Bucket:
    Description: For the Bucket parameter of a cluster's stack, and for berth --bucket.
    Value: !Ref Bucket
