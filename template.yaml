AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: elbow - load balancers and pod routes for one Kubernetes cluster

Parameters:
  # Settings. Parameter FooBar reaches every function as ELBOW_FOO_BAR.
  #
  # A function exits if it cannot read one, so the patterns allow only what it can read. Numbers are
  # of type String, because a Number may have a fraction and cannot have a pattern.
  ClusterName:
    Type: String
    Description: The NAME in the cluster's kubernetes.io/cluster/NAME tags
    AllowedPattern: "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
    ConstraintDescription: must be up to 100 letters, digits, dots, hyphens and underscores
  VpcId:
    Type: String
    Description: The cluster's VPC
    AllowedPattern: vpc-[0-9a-f]{1,64}
    ConstraintDescription: must be a VPC id
  # Neither PodCidrs nor Mode has a default, because any would harm some cluster.
  PodCidrs:
    Type: String
    Description: Comma-separated ranges that hold every Node's pod CIDRs, or none if pods need no VPC routes
    # Empty is the same as none: a stack may have that stored.
    # In order: IPv4, with /1 to /32. IPv6 in full, or with "::" and under eight groups, either of
    # which may end as IPv4 does, with /1 to /128. Then a comma or the end.
    AllowedPattern: "none|((\
      ((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}\
      /(0?[1-9]|[12][0-9]|3[0-2])\
      |(([0-9a-fA-F]{1,4}:){6}([0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}|\
      ((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4})\
      |(?!:*([0-9a-fA-F]{1,4}:+){6}([0-9a-fA-F]{1,4}:+[0-9a-fA-F]|[0-9]+[.]))\
      ([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)?::(([0-9a-fA-F]{1,4}:)*([0-9a-fA-F]{1,4}|\
      ((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}))?)\
      /(0{0,2}[1-9]|0?[1-9][0-9]|1[01][0-9]|12[0-8])\
      )(,(?=.)|$))*"
    ConstraintDescription: must be none, or CIDRs other than /0, such as 100.96.0.0/11, separated by commas without spaces
  Mode:
    Type: String
    Description: Use observe while another controller is at work. It only reports what enforce would change, and has no permission to change it
    AllowedValues: [enforce, observe]
  NlbSecurityGroups:
    Type: String
    Default: "true"
    Description: Give each new Network Load Balancer a security group, which is all that the nodes then admit. With false, node ports are open to its clients' addresses
    AllowedValues: ["true", "false"]
  LoadBalancerClass:
    Type: String
    Default: ""
    Description: A spec.loadBalancerClass to serve, besides Services that have none
  ExternalServices:
    Type: String
    Default: "false"
    Description: Also serve the AWS Load Balancer Controller's Services, whose targets may be pods
    AllowedValues: ["true", "false"]
  ExternalClusterName:
    Type: String
    Default: ""
    Description: That controller's --cluster-name, the value of the elbv2.k8s.aws/cluster tags. Empty for ClusterName
    AllowedPattern: ([A-Za-z0-9][A-Za-z0-9._-]{0,99})?
    ConstraintDescription: must be up to 100 letters, digits, dots, hyphens and underscores
  SharedBackendGroup:
    Type: String
    Default: external
    Description: Which new Network Load Balancers get that controller's shared backend security group
    AllowedValues: [external, all, none]
  LegacyClusterTag:
    Type: String
    Default: auto
    Description: Whether new resources also get the KubernetesCluster tag. With auto, they do if the cluster's instances have it
    AllowedValues: [auto, "true", "false"]
  DisableSecurityGroupIngress:
    Type: String
    Default: "false"
    Description: Never change the nodes' security groups
    AllowedValues: ["true", "false"]
  ElbSecurityGroup:
    Type: String
    Default: ""
    Description: One existing security group for all Classic load balancers. Empty makes one each
    AllowedPattern: (sg-[0-9a-f]{1,64})?
    ConstraintDescription: must be a security group id
  HealthProbeMode:
    Type: String
    Default: ServiceNodePort
    Description: Check each Service's own node port, or one port that all share (kube-proxy's)
    AllowedValues: [ServiceNodePort, Shared]
  SharedHealthProbePort:
    Type: String
    Default: "10256"
    Description: The port checked when HealthProbeMode is Shared
    AllowedPattern: \+?0*([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])
    ConstraintDescription: must be a whole number from 1 to 65535
  SharedHealthProbePath:
    Type: String
    Default: /healthz
    Description: The path checked when HealthProbeMode is Shared
    AllowedPattern: /.*
    ConstraintDescription: must start with /
  RouteTableIds:
    Type: String
    Default: ""
    Description: Comma-separated route tables for pod routes. Empty takes all with the cluster's tag
    AllowedPattern: (rtb-[0-9a-f]{1,64}(,rtb-[0-9a-f]{1,64})*)?
    ConstraintDescription: must be route table ids separated by commas, without spaces
  UpstreamClusterName:
    Type: String
    Default: kubernetes
    Description: The old controller's --cluster-name, which it hashed into security group names
  LifecycleHook:
    Type: String
    Default: ""
    Description: The Auto Scaling terminate hook that elbow completes after draining. Empty for none
  DrainDeadlineSeconds:
    Type: String
    Default: "300"
    Description: How long to wait for draining before completing the hook anyway
    AllowedPattern: \+?0*([0-9]{1,3}|[1-6][0-9]{3}|7[01][0-9]{2}|7200)
    ConstraintDescription: must be a whole number from 0 to 7200
  SettleSeconds:
    Type: String
    Default: "3"
    Description: How long after changing a load balancer elbow waits before reading it again
    AllowedPattern: \+?0*([12]?[0-9]|30)
    ConstraintDescription: must be a whole number from 0 to 30
  QuotaRulesPerGroup:
    Type: String
    Default: "60"
    Description: The account's quota of inbound rules per security group
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0
  QuotaRoutesPerTable:
    Type: String
    Default: "500"
    Description: The account's quota of routes per route table
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0
  QuotaClassicListeners:
    Type: String
    Default: "100"
    Description: The account's quota of listeners per Classic load balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0
  QuotaClassicInstances:
    Type: String
    Default: "1000"
    Description: The account's quota of instances per Classic load balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0
  QuotaNetworkTargets:
    Type: String
    Default: "3000"
    Description: The account's quota of targets per Network Load Balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0
  QuotaNetworkTargetsPerZone:
    Type: String
    Default: "500"
    Description: The account's quota of targets per zone of a Network Load Balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0
  QuotaTargetsPerGroup:
    Type: String
    Default: "1000"
    Description: The account's quota of targets per target group
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  # Guardrails: settings that bound what the cluster may ask for. The defaults bound nothing.
  PublicServices:
    Type: String
    Default: "*"
    Description: Comma-separated Services that may be internet-facing, as namespace/name with * as a wildcard, or none
    AllowedPattern: none|([*]|[a-z0-9*-]+/[a-z0-9*-]+)( *, *([*]|[a-z0-9*-]+/[a-z0-9*-]+))*
    ConstraintDescription: must be none, or patterns such as shop/web, shop/* and *, separated by commas
  AllowedSourceRanges:
    Type: String
    Default: ""
    Description: Comma-separated ranges that must hold the clients of an internet-facing Service, or none. Empty for any
    # As for PodCidrs, but with /0.
    AllowedPattern: "any|none|((\
      ((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}\
      /([012]?[0-9]|3[0-2])\
      |(([0-9a-fA-F]{1,4}:){6}([0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}|\
      ((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4})\
      |(?!:*([0-9a-fA-F]{1,4}:+){6}([0-9a-fA-F]{1,4}:+[0-9a-fA-F]|[0-9]+[.]))\
      ([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)?::(([0-9a-fA-F]{1,4}:)*([0-9a-fA-F]{1,4}|\
      ((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}))?)\
      /(0?[0-9]{1,2}|1[01][0-9]|12[0-8])\
      )([ ]*,[ ]*(?=.)|$))*"
    ConstraintDescription: must be any, none, or CIDRs such as 192.0.2.0/24 separated by commas
  AllowedResources:
    Type: String
    Default: ""
    Description: Comma-separated ids, ARNs and buckets that a Service may name, with * as a wildcard, or none. Empty for any
    AllowedPattern: (any|none|(?!(.*[, ])?(any|none)([, ]|$))[A-Za-z0-9_.:/*+=@-]+( *, *[A-Za-z0-9_.:/*+=@-]+)*)?
    ConstraintDescription: must be any, none, or ids, ARNs and bucket names separated by commas
  NodePortRange:
    Type: String
    Default: ""
    Description: The ports of a node that a Service's load balancer may reach, such as 30000-32767. Empty for any
    # Two ports. The second has more digits; or as many, and is equal or has the higher digit after
    # the beginning that they share.
    AllowedPattern: "(?:any|\
      (?=(?:(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])(?:-(?=.)|$)){2}$)\
      (?:.-.{2,}|.{2}-.{3,}|.{3}-.{4,}|.{4}-.{5}\
      |(?=(?:.-.|.{2}-.{2}|.{3}-.{3}|.{4}-.{4}|.{5}-.{5})$)([0-9]*)(?:-\\1\
      |0.*-\\1[1-9].*|1.*-\\1[2-9].*|2.*-\\1[3-9].*|3.*-\\1[4-9].*|4.*-\\1[5-9].*\
      |5.*-\\1[6-9].*|6.*-\\1[7-9].*|7.*-\\1[89].*|8.*-\\1[9].*)))?"
    ConstraintDescription: must be any, or two ports such as 30000-32767 with the lower one first
  ControlPlaneTargets:
    Type: String
    Default: "true"
    Description: Whether an instance that is tagged as control plane may be the target of a Service
    AllowedValues: ["true", "false"]
  MaxLoadBalancers:
    Type: String
    Default: ""
    Description: How many load balancers the Services may have. Empty for no limit
    AllowedPattern: "[0-9]{0,9}"
    ConstraintDescription: must be a whole number, or empty
  ProtectedServices:
    Type: String
    Default: ""
    Description: Comma-separated Services whose load balancers are deleted or emptied only after elbow approve
    AllowedPattern: (none|([*]|[a-z0-9*-]+/[a-z0-9*-]+)( *, *([*]|[a-z0-9*-]+/[a-z0-9*-]+))*)?
    ConstraintDescription: must be none, or patterns such as shop/web, shop/* and *, separated by commas

  # The stack itself.
  Architecture:
    Type: String
    Default: x86_64
    Description: What the functions were built for
    AllowedValues: [x86_64, arm64]
  MaximumConcurrency:
    Type: Number
    Default: 2
    Description: Batches that each function handles at once. ELB allows about ten calls a second
    MinValue: 2
    MaxValue: 1000
  BatchWindowSeconds:
    Type: Number
    Default: 0
    Description: How long events gather into a batch of up to 100. With 0, up to 10 go at once
    MinValue: 0
    MaxValue: 20
  SweepMinutes:
    Type: Number
    Default: 10
    Description: Minutes between sweeps, which repair drift and feed the alarms
    MinValue: 2
    MaxValue: 1440
  RelaySilenceAlarmSeconds:
    Type: Number
    Default: 1800
    Description: How long the relay may go unheard. It sends a snapshot every ten minutes
    MinValue: 60
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic to notify of alarms. Empty for none
    AllowedPattern: (arn:[a-z-]+:sns:.+)?
    ConstraintDescription: must be the ARN of an SNS topic
  LogRetentionDays:
    Type: Number
    Default: 30
    Description: How long the functions' logs are kept
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    Description: A managed policy to set as the permissions boundary of every role. Empty for none
    AllowedPattern: (arn:[a-z-]+:iam::[0-9a-z]+:policy/.+)?
    ConstraintDescription: must be the ARN of a managed policy
  ProtectTable:
    Type: String
    Default: "false"
    Description: Turn on the table's deletion protection, so that it survives deleting the stack
    AllowedValues: ["true", "false"]
  # The lengths of these two keep QueuePolicy within SQS's limit of 8,192 bytes.
  RelayRoleArns:
    Type: String
    Default: ""
    Description: Comma-separated roles that the relay runs as. If set, the status queue refuses others
    AllowedPattern: (arn:[a-z-]+:iam::[0-9]{12}:[^, ]+(,arn:[a-z-]+:iam::[0-9]{12}:[^, ]+)*)?
    MaxLength: 300
    ConstraintDescription: must be IAM ARNs separated by commas, without spaces, in 300 characters
  OperatorArns:
    Type: String
    Default: ""
    Description: Comma-separated roles and users that may read every queue. If set, the dead-letter queue refuses others
    AllowedPattern: (arn:[a-z-]+:iam::[0-9]{12}:[^, ]+(,arn:[a-z-]+:iam::[0-9]{12}:[^, ]+)*)?
    MaxLength: 300
    ConstraintDescription: must be IAM ARNs separated by commas, without spaces, in 300 characters

Conditions:
  Enforcing: !Equals [!Ref Mode, enforce]
  ChangingRoutes: !And
    - !Condition Enforcing
    - !Not [!Equals [!Ref PodCidrs, none]]
    - !Not [!Equals [!Ref PodCidrs, ""]]
  CompletingHook: !And [!Condition Enforcing, !Not [!Equals [!Ref LifecycleHook, ""]]]
  ForbiddingPublic: !And [!Condition Enforcing, !Equals [!Ref PublicServices, none]]
  ServingExternal: !Equals [!Ref ExternalServices, "true"]
  ChangingExternal: !And [!Condition Enforcing, !Condition ServingExternal]
  SharingBackendGroup: !Or [!Condition ServingExternal, !Equals [!Ref SharedBackendGroup, all]]
  MakingBackendGroup: !And [!Condition Enforcing, !Condition SharingBackendGroup]
  NamingExternalCluster: !Not [!Equals [!Ref ExternalClusterName, ""]]
  Gathering: !Not [!Equals [!Ref BatchWindowSeconds, "0"]]
  SweepingOften: !Or
    - !Equals [!Ref SweepMinutes, "2"]
    - !Equals [!Ref SweepMinutes, "3"]
    - !Equals [!Ref SweepMinutes, "4"]
    - !Equals [!Ref SweepMinutes, "5"]
    - !Equals [!Ref SweepMinutes, "6"]
    - !Equals [!Ref SweepMinutes, "7"]
    - !Equals [!Ref SweepMinutes, "8"]
    - !Equals [!Ref SweepMinutes, "9"]
    - !Equals [!Ref SweepMinutes, "10"]
  SweepingHourlyOrSo: !Or
    - !Equals [!Ref SweepMinutes, "12"]
    - !Equals [!Ref SweepMinutes, "15"]
    - !Equals [!Ref SweepMinutes, "20"]
    - !Equals [!Ref SweepMinutes, "30"]
    - !Equals [!Ref SweepMinutes, "45"]
    - !Equals [!Ref SweepMinutes, "60"]
    - !Equals [!Ref SweepMinutes, "90"]
    - !Equals [!Ref SweepMinutes, "120"]
  Notifying: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  Bounded: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  NamingRelay: !Not [!Equals [!Ref RelayRoleArns, ""]]
  NamingOperators: !Not [!Equals [!Ref OperatorArns, ""]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    MemorySize: 256
    Timeout: 90
    LoggingConfig:
      LogGroup: !Ref Logs
    Environment:
      Variables:
        ELBOW_TABLE: !Ref Table
        ELBOW_EVENT_BUS: !Ref EventBus
        ELBOW_CLUSTER_NAME: !Ref ClusterName
        ELBOW_VPC_ID: !Ref VpcId
        ELBOW_POD_CIDRS: !Ref PodCidrs
        ELBOW_MODE: !Ref Mode
        ELBOW_NLB_SECURITY_GROUPS: !Ref NlbSecurityGroups
        ELBOW_LOAD_BALANCER_CLASS: !Ref LoadBalancerClass
        ELBOW_EXTERNAL_SERVICES: !Ref ExternalServices
        ELBOW_EXTERNAL_CLUSTER_NAME: !Ref ExternalClusterName
        ELBOW_SHARED_BACKEND_GROUP: !Ref SharedBackendGroup
        ELBOW_LEGACY_CLUSTER_TAG: !Ref LegacyClusterTag
        ELBOW_DISABLE_SECURITY_GROUP_INGRESS: !Ref DisableSecurityGroupIngress
        ELBOW_ELB_SECURITY_GROUP: !Ref ElbSecurityGroup
        ELBOW_HEALTH_PROBE_MODE: !Ref HealthProbeMode
        ELBOW_SHARED_HEALTH_PROBE_PORT: !Ref SharedHealthProbePort
        ELBOW_SHARED_HEALTH_PROBE_PATH: !Ref SharedHealthProbePath
        ELBOW_ROUTE_TABLE_IDS: !Ref RouteTableIds
        ELBOW_UPSTREAM_CLUSTER_NAME: !Ref UpstreamClusterName
        ELBOW_LIFECYCLE_HOOK: !Ref LifecycleHook
        ELBOW_DRAIN_DEADLINE_SECONDS: !Ref DrainDeadlineSeconds
        ELBOW_SETTLE_SECONDS: !Ref SettleSeconds
        ELBOW_QUOTA_RULES_PER_GROUP: !Ref QuotaRulesPerGroup
        ELBOW_QUOTA_ROUTES_PER_TABLE: !Ref QuotaRoutesPerTable
        ELBOW_QUOTA_CLASSIC_LISTENERS: !Ref QuotaClassicListeners
        ELBOW_QUOTA_CLASSIC_INSTANCES: !Ref QuotaClassicInstances
        ELBOW_QUOTA_NETWORK_TARGETS: !Ref QuotaNetworkTargets
        ELBOW_QUOTA_NETWORK_TARGETS_PER_ZONE: !Ref QuotaNetworkTargetsPerZone
        ELBOW_QUOTA_TARGETS_PER_GROUP: !Ref QuotaTargetsPerGroup
        ELBOW_PUBLIC_SERVICES: !Ref PublicServices
        ELBOW_ALLOWED_SOURCE_RANGES: !Ref AllowedSourceRanges
        ELBOW_ALLOWED_RESOURCES: !Ref AllowedResources
        ELBOW_NODE_PORT_RANGE: !Ref NodePortRange
        ELBOW_CONTROL_PLANE_TARGETS: !Ref ControlPlaneTargets
        ELBOW_MAX_LOAD_BALANCERS: !Ref MaxLoadBalancers
        ELBOW_PROTECTED_SERVICES: !Ref ProtectedServices

Resources:
  # ---------- What all functions share

  Table:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      DeletionProtectionEnabled: !Ref ProtectTable

  EventBus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Ref AWS::StackName

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /elbow/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  FunctionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: The table, bus and logs that every elbow function uses
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: events:PutEvents
            Resource: !GetAtt EventBus.Arn
            Condition:
              # The key is a set. ForAllValues alone would also allow an empty one.
              ForAllValues:StringEquals: { events:source: elbow }
              "Null": { events:source: "false" }
          - Sid: CalledByLambdaToLog
            Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn

  # ---------- The functions
  #
  # A role's own policy holds only reads. Every write to EC2, ELB and Auto Scaling is in a managed
  # policy further down, and none of those exists in observe mode.
  #
  # A message that has to wait is received again, so maxReceiveCount is far above the usual five.

  ServiceChangedFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: service-changed }
    Properties:
      Description: Keeps the load balancer of each Service
      CodeUri: .
      Role: !GetAtt ServiceChangedRole.Arn
      Environment:
        Variables:
          ELBOW_QUEUE_URL: !Ref ServiceChangedQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt ServiceChangedQueue.Arn
            BatchSize: !If [Gathering, 100, 10]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaximumConcurrency }

  ServiceChangedQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 50 }

  # It can have ten managed policies, which is all that IAM's default quota allows.
  ServiceChangedRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [Enforcing, !Ref CreatePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ChangePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref MembersPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ServicesPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref NodeRulesPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref NeverTheApiServerPolicy, !Ref AWS::NoValue]
        - !If [ForbiddingPublic, !Ref NothingPublicPolicy, !Ref AWS::NoValue]
        - !If [ChangingExternal, !Ref ExternalServicesPolicy, !Ref AWS::NoValue]
        - !If [MakingBackendGroup, !Ref BackendGroupPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt ServiceChangedQueue.Arn
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource: !GetAtt ServiceChangedQueue.Arn
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - ec2:DescribeInstances
                  - ec2:DescribeManagedPrefixLists
                  - !If [ServingExternal, "ec2:DescribeNetworkInterfaces", !Ref AWS::NoValue]
                  - ec2:DescribeRouteTables
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeListenerCertificates
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"

  InstanceLaunchedFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: instance-launched }
    Properties:
      Description: Keeps load balancers' targets in step with Nodes and instances
      CodeUri: .
      Role: !GetAtt InstanceLaunchedRole.Arn
      Environment:
        Variables:
          ELBOW_QUEUE_URL: !Ref InstanceLaunchedQueue
          ELBOW_POD_QUEUE_URL: !If [ServingExternal, !Ref PodQueue, ""]
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt InstanceLaunchedQueue.Arn
            BatchSize: !If [Gathering, 100, 10]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaximumConcurrency }

  InstanceLaunchedQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 50 }

  # Pods have a queue of their own, so that they never wait behind Nodes or for a batch to gather.
  PodQueue:
    Type: AWS::SQS::Queue
    Condition: ServingExternal
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 50 }

  # An entry in a function's Events cannot have a condition.
  PodQueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: ServingExternal
    Properties:
      FunctionName: !Ref InstanceLaunchedFunction
      EventSourceArn: !GetAtt PodQueue.Arn
      BatchSize: 10
      MaximumBatchingWindowInSeconds: 0
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: { MaximumConcurrency: !Ref MaximumConcurrency }

  InstanceLaunchedRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [Enforcing, !Ref MembersPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref NodeRulesPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref NeverTheApiServerPolicy, !Ref AWS::NoValue]
        - !If [CompletingHook, !Ref LifecycleHookPolicy, !Ref AWS::NoValue]
        - !If [ChangingExternal, !Ref ExternalTargetsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !If
                  - ServingExternal
                  - [!GetAtt InstanceLaunchedQueue.Arn, !GetAtt PodQueue.Arn]
                  - !GetAtt InstanceLaunchedQueue.Arn
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource: !If
                  - ServingExternal
                  - [!GetAtt InstanceLaunchedQueue.Arn, !GetAtt PodQueue.Arn]
                  - !GetAtt InstanceLaunchedQueue.Arn
              - Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - !If [ServingExternal, "ec2:DescribeNetworkInterfaces", !Ref AWS::NoValue]
                  - ec2:DescribeSecurityGroups
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"

  RouteNeededFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: route-needed }
    Properties:
      Description: Keeps a VPC route to each Node's pods
      CodeUri: .
      Role: !GetAtt RouteNeededRole.Arn
      Environment:
        Variables:
          ELBOW_QUEUE_URL: !Ref RouteNeededQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt RouteNeededQueue.Arn
            BatchSize: !If [Gathering, 100, 10]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaximumConcurrency }

  RouteNeededQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 50 }

  RouteNeededRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [ChangingRoutes, !Ref RoutesPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt RouteNeededQueue.Arn
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource: !GetAtt RouteNeededQueue.Arn
              - Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeRouteTables
                Resource: "*"

  ApiLoadBalancerFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: api-load-balancer }
    Properties:
      Description: Keeps the API server's load balancer
      CodeUri: .
      Role: !GetAtt ApiLoadBalancerRole.Arn
      Environment:
        Variables:
          ELBOW_QUEUE_URL: !Ref ApiLoadBalancerQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt ApiLoadBalancerQueue.Arn
            BatchSize: !If [Gathering, 100, 10]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaximumConcurrency }

  ApiLoadBalancerQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 50 }

  ApiLoadBalancerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [Enforcing, !Ref CreatePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ChangePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref MembersPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ApiServerPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt ApiLoadBalancerQueue.Arn
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource: !GetAtt ApiLoadBalancerQueue.Arn
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - ec2:DescribeInstances
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeListenerCertificates
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"

  SweepFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: sweep }
    Properties:
      Description: Records snapshots, asks the other functions to repair drift, and reports orphans
      CodeUri: .
      Role: !GetAtt SweepRole.Arn
      Environment:
        Variables:
          ELBOW_QUEUE_URL: !Ref SweepQueue
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt SweepQueue.Arn
            BatchSize: !If [Gathering, 100, 10]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaximumConcurrency }

  SweepQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 50 }

  SweepRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt SweepQueue.Arn
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource: !GetAtt SweepQueue.Arn
              - Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeSecurityGroups
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroups
                Resource: "*"

  # ---------- Permission to write
  #
  # These are JSON text because only Fn::Sub can put the cluster's name into a condition's key.
  # IAM has no "or", so what is scoped by tag comes twice: old clusters have only KubernetesCluster.
  # EC2 ARNs name no account, since a shared VPC belongs to another.

  # ELB makes the CalledByElb calls with its caller's permissions, the first of them only for an
  # account's first load balancer.
  CreatePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Make load balancers, target groups and security groups with the cluster's tag
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Balancers",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:CreateLoadBalancer",
                "elasticloadbalancing:CreateTargetGroup"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
              ],
              "Condition": {
                "StringEquals": { "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned" }
              }
            },
            {
              "Sid": "TagNewBalancers",
              "Effect": "Allow",
              "Action": "elasticloadbalancing:AddTags",
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/*"
              ],
              "Condition": {
                "StringEquals": {
                  "elasticloadbalancing:CreateAction": ["CreateListener", "CreateLoadBalancer", "CreateTargetGroup"]
                }
              }
            },
            {
              "Sid": "Groups",
              "Effect": "Allow",
              "Action": "ec2:CreateSecurityGroup",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "StringEquals": { "aws:RequestTag/kubernetes.io/cluster/${ClusterName}": "owned" }
              }
            },
            {
              "Sid": "GroupsInTheVpc",
              "Effect": "Allow",
              "Action": "ec2:CreateSecurityGroup",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"
            },
            {
              "Sid": "TagNewGroups",
              "Effect": "Allow",
              "Action": "ec2:CreateTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "StringEquals": { "ec2:CreateAction": "CreateSecurityGroup" }
              }
            },
            {
              "Sid": "CalledByElbToMakeItsRole",
              "Effect": "Allow",
              "Action": "iam:CreateServiceLinkedRole",
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/elasticloadbalancing.amazonaws.com/*",
              "Condition": {
                "StringEquals": { "iam:AWSServiceName": "elasticloadbalancing.amazonaws.com" }
              }
            },
            {
              "Sid": "CalledByElbToValidate",
              "Effect": "Allow",
              "Action": [
                "ec2:DescribeAddresses",
                "ec2:DescribeAvailabilityZones",
                "ec2:GetSecurityGroupsForVpc"
              ],
              "Resource": "*"
            }
          ]
        }

  # ec2:DeleteTags has no ec2:Vpc key, so only the cluster's tag can scope it.
  # The shared backend group may have KubernetesCluster too. elbv2.k8s.aws/resource leaves it out.
  ChangePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Change and delete the cluster's load balancers, target groups and security groups
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Balancers",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:AddTags",
                "elasticloadbalancing:ApplySecurityGroupsToLoadBalancer",
                "elasticloadbalancing:AttachLoadBalancerToSubnets",
                "elasticloadbalancing:ConfigureHealthCheck",
                "elasticloadbalancing:CreateListener",
                "elasticloadbalancing:CreateLoadBalancerListeners",
                "elasticloadbalancing:DeleteLoadBalancer",
                "elasticloadbalancing:DeleteLoadBalancerListeners",
                "elasticloadbalancing:DeleteTargetGroup",
                "elasticloadbalancing:DetachLoadBalancerFromSubnets",
                "elasticloadbalancing:ModifyLoadBalancerAttributes",
                "elasticloadbalancing:ModifyTargetGroup",
                "elasticloadbalancing:ModifyTargetGroupAttributes",
                "elasticloadbalancing:RemoveTags",
                "elasticloadbalancing:SetIpAddressType",
                "elasticloadbalancing:SetSecurityGroups",
                "elasticloadbalancing:SetSubnets"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
              ],
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "BalancersByLegacyTag",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:AddTags",
                "elasticloadbalancing:ApplySecurityGroupsToLoadBalancer",
                "elasticloadbalancing:AttachLoadBalancerToSubnets",
                "elasticloadbalancing:ConfigureHealthCheck",
                "elasticloadbalancing:CreateListener",
                "elasticloadbalancing:CreateLoadBalancerListeners",
                "elasticloadbalancing:DeleteLoadBalancer",
                "elasticloadbalancing:DeleteLoadBalancerListeners",
                "elasticloadbalancing:DeleteTargetGroup",
                "elasticloadbalancing:DetachLoadBalancerFromSubnets",
                "elasticloadbalancing:ModifyLoadBalancerAttributes",
                "elasticloadbalancing:ModifyTargetGroup",
                "elasticloadbalancing:ModifyTargetGroupAttributes",
                "elasticloadbalancing:RemoveTags",
                "elasticloadbalancing:SetIpAddressType",
                "elasticloadbalancing:SetSecurityGroups",
                "elasticloadbalancing:SetSubnets"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
              ],
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" }
              }
            },
            {
              "Sid": "Groups",
              "Effect": "Allow",
              "Action": [
                "ec2:CreateTags",
                "ec2:DeleteSecurityGroup"
              ],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" },
                "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
              }
            },
            {
              "Sid": "GroupsByLegacyTag",
              "Effect": "Allow",
              "Action": [
                "ec2:CreateTags",
                "ec2:DeleteSecurityGroup"
              ],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" },
                "Null": { "aws:ResourceTag/elbv2.k8s.aws/resource": "true" },
                "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
              }
            },
            {
              "Sid": "UntagGroups",
              "Effect": "Allow",
              "Action": "ec2:DeleteTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "UntagGroupsByLegacyTag",
              "Effect": "Allow",
              "Action": "ec2:DeleteTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" },
                "Null": { "aws:ResourceTag/elbv2.k8s.aws/resource": "true" }
              }
            }
          ]
        }

  # The nodes' groups, and groups that a manifest names, need not be tagged.
  MembersPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Register instances with the cluster's load balancers, and let traffic in
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "CalledByElbToValidateTargets",
              "Effect": "Allow",
              "Action": [
                "ec2:DescribeAccountAttributes",
                "ec2:DescribeClassicLinkInstances",
                "ec2:DescribeInternetGateways",
                "ec2:DescribeSubnets",
                "ec2:DescribeVpcClassicLink",
                "ec2:DescribeVpcs"
              ],
              "Resource": "*"
            },
            {
              "Sid": "Targets",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
                "elasticloadbalancing:DeregisterTargets",
                "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
                "elasticloadbalancing:RegisterTargets"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
              ],
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "TargetsByLegacyTag",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
                "elasticloadbalancing:DeregisterTargets",
                "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
                "elasticloadbalancing:RegisterTargets"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
              ],
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" }
              }
            },
            {
              "Sid": "Ingress",
              "Effect": "Allow",
              "Action": [
                "ec2:AuthorizeSecurityGroupIngress",
                "ec2:RevokeSecurityGroupIngress"
              ],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
              }
            }
          ]
        }

  NodeRulesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Hand a shared rule in a node group from one load balancer to another
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Descriptions",
              "Effect": "Allow",
              "Action": "ec2:UpdateSecurityGroupRuleDescriptionsIngress",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
              }
            }
          ]
        }

  # A listener is judged by its own tags, and an adopted one may have none. So listeners are scoped
  # by their load balancer's name, which is "a" or "b" and 31 characters of the Service's UID.
  ServicesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: What only the load balancers of Services need
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "ClassicPolicies",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:CreateLoadBalancerPolicy",
                "elasticloadbalancing:SetLoadBalancerListenerSSLCertificate",
                "elasticloadbalancing:SetLoadBalancerPoliciesForBackendServer",
                "elasticloadbalancing:SetLoadBalancerPoliciesOfListener"
              ],
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "ClassicPoliciesByLegacyTag",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:CreateLoadBalancerPolicy",
                "elasticloadbalancing:SetLoadBalancerListenerSSLCertificate",
                "elasticloadbalancing:SetLoadBalancerPoliciesForBackendServer",
                "elasticloadbalancing:SetLoadBalancerPoliciesOfListener"
              ],
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" }
              }
            },
            {
              "Sid": "Listeners",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:AddListenerCertificates",
                "elasticloadbalancing:AddTags",
                "elasticloadbalancing:DeleteListener",
                "elasticloadbalancing:ModifyListener",
                "elasticloadbalancing:RemoveListenerCertificates",
                "elasticloadbalancing:RemoveTags"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/a???????????????????????????????/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/b???????????????????????????????/*"
              ]
            }
          ]
        }

  # For the two functions that act on what the cluster says. The names are those that kops gives.
  NeverTheApiServerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Keep away from the API server's load balancer and its target groups
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: NeverTheApiServer
            Effect: Deny
            Action: elasticloadbalancing:*
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/api-*
              - !If
                - ServingExternal
                - !Ref AWS::NoValue
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/api-*
              - !If
                - ServingExternal
                - !Ref AWS::NoValue
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/api-*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tcp-*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tls-*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/kops-controller-*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/etcd-cilium-*
          # An external Service may call its load balancer api-gateway, so there a tag tells them apart.
          # ExternalServicesPolicy keeps that tag off whatever exists already.
          - !If
            - ServingExternal
            - Sid: UnlessOfAService
              Effect: Deny
              Action: elasticloadbalancing:*
              Resource:
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/api-*
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/api-*
              Condition:
                "Null":
                  aws:RequestTag/service.k8s.aws/stack: "true"
                  aws:ResourceTag/service.k8s.aws/stack: "true"
            - !Ref AWS::NoValue
          - !If
            - ServingExternal
            - Sid: NorAListenerWithThatTag
              Effect: Deny
              Action: elasticloadbalancing:CreateListener
              Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/api-*
              Condition:
                "Null": { aws:ResourceTag/service.k8s.aws/stack: "true" }
            - !Ref AWS::NoValue
          - !If
            - ServingExternal
            - Sid: NorANameLikeKops
              Effect: Deny
              Action: elasticloadbalancing:CreateLoadBalancer
              Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/api-*-??????/*
            - !Ref AWS::NoValue

  # What the AWS Load Balancer Controller makes has its own tags, and need not have the cluster's. Only
  # what it makes for a Service has service.k8s.aws/stack. CreatePolicy has the rest of what creating
  # needs, which includes giving it KubernetesCluster.
  ExternalServicesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingExternal
    Properties:
      Description: Make, change and delete what has the AWS Load Balancer Controller's tags for a Service
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Create
            Effect: Allow
            Action:
              - ec2:CreateSecurityGroup
              - elasticloadbalancing:CreateLoadBalancer
              - elasticloadbalancing:CreateTargetGroup
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              StringEquals:
                aws:RequestTag/elbv2.k8s.aws/cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
              "Null": { aws:RequestTag/service.k8s.aws/stack: "false" }
          - Sid: Balancers
            Effect: Allow
            Action:
              - elasticloadbalancing:AddListenerCertificates
              - elasticloadbalancing:CreateListener
              - elasticloadbalancing:DeleteListener
              - elasticloadbalancing:DeleteLoadBalancer
              - elasticloadbalancing:DeleteTargetGroup
              - elasticloadbalancing:DeregisterTargets
              - elasticloadbalancing:ModifyListener
              - elasticloadbalancing:ModifyLoadBalancerAttributes
              - elasticloadbalancing:ModifyTargetGroup
              - elasticloadbalancing:ModifyTargetGroupAttributes
              - elasticloadbalancing:RegisterTargets
              - elasticloadbalancing:RemoveListenerCertificates
              - elasticloadbalancing:SetIpAddressType
              - elasticloadbalancing:SetSecurityGroups
              - elasticloadbalancing:SetSubnets
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              StringEquals:
                aws:ResourceTag/elbv2.k8s.aws/cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
              "Null": { aws:ResourceTag/service.k8s.aws/stack: "false" }
          - Sid: Groups
            Effect: Allow
            Action: ec2:DeleteSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              StringEquals:
                aws:ResourceTag/elbv2.k8s.aws/cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
              "Null": { aws:ResourceTag/service.k8s.aws/stack: "false" }
              ArnLike:
                ec2:Vpc: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}
          # Without any keys, ec2:DeleteTags would remove every tag.
          - Sid: Tags
            Effect: Allow
            Action:
              - ec2:CreateTags
              - ec2:DeleteTags
              - elasticloadbalancing:AddTags
              - elasticloadbalancing:RemoveTags
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              StringEquals:
                aws:ResourceTag/elbv2.k8s.aws/cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
              "Null": { aws:ResourceTag/service.k8s.aws/stack: "false", aws:TagKeys: "false" }
              ForAllValues:StringNotLike:
                aws:TagKeys: [kubernetes.io/cluster/*, kubernetes.io/service-name, KubernetesCluster]
          - Sid: NeverClaimBalancers
            Effect: Deny
            Action: elasticloadbalancing:AddTags
            Resource: "*"
            Condition:
              "Null": { elasticloadbalancing:CreateAction: "true" }
              ForAnyValue:StringEqualsIgnoreCase:
                aws:TagKeys:
                  - elbv2.k8s.aws/cluster
                  - elbv2.k8s.aws/resource
                  - service.k8s.aws/resource
                  - service.k8s.aws/stack
          - Sid: NeverClaimGroups
            Effect: Deny
            Action: ec2:CreateTags
            Resource: "*"
            Condition:
              "Null": { ec2:CreateAction: "true" }
              ForAnyValue:StringEqualsIgnoreCase:
                aws:TagKeys:
                  - elbv2.k8s.aws/cluster
                  - elbv2.k8s.aws/resource
                  - service.k8s.aws/resource
                  - service.k8s.aws/stack
          - Sid: NeverDisown
            Effect: Deny
            Action: [ec2:DeleteTags, elasticloadbalancing:RemoveTags]
            Resource: "*"
            Condition:
              ForAnyValue:StringEqualsIgnoreCase:
                aws:TagKeys:
                  - elbv2.k8s.aws/cluster
                  - elbv2.k8s.aws/resource
                  - service.k8s.aws/resource
                  - service.k8s.aws/stack
          # Other policies allow rules in any group of the VPC, and whatever has the cluster's tag.
          - Sid: NeverAnIngress
            Effect: Deny
            Action: [ec2:*, elasticloadbalancing:*]
            Resource: "*"
            Condition:
              "Null": { aws:ResourceTag/ingress.k8s.aws/stack: "false" }

  ExternalTargetsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingExternal
    Properties:
      Description: Register with target groups that have the AWS Load Balancer Controller's tags for a Service
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Targets
            Effect: Allow
            Action: [elasticloadbalancing:DeregisterTargets, elasticloadbalancing:RegisterTargets]
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              StringEquals:
                aws:ResourceTag/elbv2.k8s.aws/cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
              "Null": { aws:ResourceTag/service.k8s.aws/stack: "false" }
          # Other policies allow rules in any group of the VPC, and whatever has the cluster's tag.
          - Sid: NeverAnIngress
            Effect: Deny
            Action: [ec2:*, elasticloadbalancing:*]
            Resource: "*"
            Condition:
              "Null": { aws:ResourceTag/ingress.k8s.aws/stack: "false" }

  # Ingresses may share this group, so no function may delete it.
  BackendGroupPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakingBackendGroup
    Properties:
      Description: Make the security group that load balancers share to reach their targets
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: BackendGroup
            Effect: Allow
            Action: ec2:CreateSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              StringEquals:
                aws:RequestTag/elbv2.k8s.aws/cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
                aws:RequestTag/elbv2.k8s.aws/resource: backend-sg

  # A scheme is set only at creation, so this leaves alone the load balancers that are already public.
  NothingPublicPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ForbiddingPublic
    Properties:
      Description: Make no internet-facing load balancer for a Service
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: NothingPublic
            Effect: Deny
            Action: elasticloadbalancing:CreateLoadBalancer
            Resource: "*"
            Condition:
              StringEquals: { elasticloadbalancing:Scheme: internet-facing }

  ApiServerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: What only the API server's load balancer needs
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Listeners",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:AddTags",
                "elasticloadbalancing:DeleteListener",
                "elasticloadbalancing:ModifyListener",
                "elasticloadbalancing:RemoveTags"
              ],
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/api-*"
            },
            {
              "Sid": "ListenersUnderAnotherName",
              "Effect": "Allow",
              "Action": [
                "elasticloadbalancing:AddTags",
                "elasticloadbalancing:DeleteListener",
                "elasticloadbalancing:ModifyListener",
                "elasticloadbalancing:RemoveTags"
              ],
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/*",
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "RestoreClassicPolicies",
              "Effect": "Allow",
              "Action": "elasticloadbalancing:SetLoadBalancerPoliciesOfListener",
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "RestoreClassicPoliciesByLegacyTag",
              "Effect": "Allow",
              "Action": "elasticloadbalancing:SetLoadBalancerPoliciesOfListener",
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" }
              }
            },
            {
              "Sid": "Egress",
              "Effect": "Allow",
              "Action": [
                "ec2:AuthorizeSecurityGroupEgress",
                "ec2:RevokeSecurityGroupEgress"
              ],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
              }
            }
          ]
        }

  # AWS documents both ec2:Attribute keys, but neither is known to be set for this attribute. With
  # IfExists the call passes either way, and each key that is set still confines it.
  RoutesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingRoutes
    Properties:
      Description: Change the cluster's route tables, and let its instances forward traffic
      PolicyDocument: !Sub
        - |
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "Routes",
                "Effect": "Allow",
                "Action": [
                  "ec2:CreateRoute",
                  "ec2:DeleteRoute",
                  "ec2:ReplaceRoute"
                ],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                "Condition": {
                  "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" },
                  "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
                }
              },
              {
                "Sid": "RoutesByLegacyTag",
                "Effect": "Allow",
                "Action": [
                  "ec2:CreateRoute",
                  "ec2:DeleteRoute",
                  "ec2:ReplaceRoute"
                ],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                "Condition": {
                  "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" },
                  "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
                }
              },
              {
                "Sid": "RoutesInNamedTables",
                "Effect": "Allow",
                "Action": [
                  "ec2:CreateRoute",
                  "ec2:DeleteRoute",
                  "ec2:ReplaceRoute"
                ],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                "Condition": {
                  "StringEquals": { "ec2:RouteTableID": ["${NamedTables}"] },
                  "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
                }
              },
              {
                "Sid": "Instances",
                "Effect": "Allow",
                "Action": "ec2:ModifyInstanceAttribute",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "Condition": {
                  "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" },
                  "StringEqualsIgnoreCaseIfExists": {
                    "ec2:Attribute": "SourceDestCheck",
                    "ec2:Attribute/SourceDestCheck": "false"
                  }
                }
              },
              {
                "Sid": "InstancesByLegacyTag",
                "Effect": "Allow",
                "Action": "ec2:ModifyInstanceAttribute",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "Condition": {
                  "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" },
                  "StringEqualsIgnoreCaseIfExists": {
                    "ec2:Attribute": "SourceDestCheck",
                    "ec2:Attribute/SourceDestCheck": "false"
                  }
                }
              },
              {
                "Sid": "Interfaces",
                "Effect": "Allow",
                "Action": "ec2:ModifyNetworkInterfaceAttribute",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                "Condition": {
                  "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" },
                  "StringEqualsIgnoreCaseIfExists": {
                    "ec2:Attribute": "SourceDestCheck",
                    "ec2:Attribute/SourceDestCheck": "false"
                  }
                }
              }
            ]
          }
        - NamedTables: !Join ['","', !Split [",", !Ref RouteTableIds]]

  LifecycleHookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: CompletingHook
    Properties:
      Description: Let the cluster's Auto Scaling groups go on terminating a drained instance
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Hook",
              "Effect": "Allow",
              "Action": "autoscaling:CompleteLifecycleAction",
              "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
              "Condition": {
                "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
              }
            },
            {
              "Sid": "HookByLegacyTag",
              "Effect": "Allow",
              "Action": "autoscaling:CompleteLifecycleAction",
              "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
              "Condition": {
                "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" }
              }
            }
          ]
        }

  # ---------- The relay

  StatusQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # The relay deletes a result at once. A stopped relay's last poll can hide some this long.
      VisibilityTimeout: 5
      # A relay that comes back sends everything again, so old results are of no use to it.
      MessageRetentionPeriod: 3600

  RelayPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: All that the cluster may do. Attach it to the role that elbow-relay runs as
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: events:PutEvents
            Resource: !GetAtt EventBus.Arn
            Condition:
              ForAllValues:StringEquals: { events:source: elbow.relay }
              "Null": { events:source: "false" }
          - Effect: Allow
            Action: [sqs:DeleteMessage, sqs:ReceiveMessage]
            Resource: !GetAtt StatusQueue.Arn

  # ---------- Policies for roles outside the stack
  #
  # Changing a policy's Description replaces it, and AWS may not delete one that is attached.

  # kops writes cloud-provider-aws's permissions into its roles at every update, and a Deny outranks
  # them. It names no cluster or VPC: the cluster needs these actions nowhere.
  ClusterDenyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Attach it to the cluster's roles, once its service and route controllers are off
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: LoadBalancers
            Effect: Deny
            Action:
              - autoscaling:AttachLoadBalancer*
              - autoscaling:AttachTrafficSources
              - autoscaling:DetachLoadBalancer*
              - autoscaling:DetachTrafficSources
              - elasticloadbalancing:*
            Resource: "*"
          - Sid: Rules
            Effect: Deny
            Action:
              - ec2:AuthorizeSecurityGroup*
              - ec2:CreateSecurityGroup
              - ec2:DeleteSecurityGroup
              - ec2:ModifySecurityGroupRules
              - ec2:RevokeSecurityGroup*
              - ec2:UpdateSecurityGroupRule*
            Resource: "*"
          - Sid: Routes
            Effect: Deny
            Action:
              - ec2:AssociateRouteTable
              - ec2:CreateRoute*
              - ec2:DeleteRoute*
              - ec2:DisableVgwRoutePropagation
              - ec2:DisassociateRouteTable
              - ec2:EnableVgwRoutePropagation
              - ec2:ReplaceRoute*
            Resource: "*"
          - Sid: TagsThatSteerElbow
            Effect: Deny
            Action: [ec2:CreateTags, ec2:DeleteTags]
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:*:*:route-table/*
              - !Sub arn:${AWS::Partition}:ec2:*:*:security-group/*
              - !Sub arn:${AWS::Partition}:ec2:*:*:subnet/*
          - Sid: Queues
            Effect: Deny
            Action: sqs:*
            Resource:
              - !GetAtt ServiceChangedQueue.Arn
              - !GetAtt InstanceLaunchedQueue.Arn
              - !GetAtt RouteNeededQueue.Arn
              - !GetAtt ApiLoadBalancerQueue.Arn
              - !GetAtt SweepQueue.Arn
              - !GetAtt DeadLetterQueue.Arn
              - !If [ServingExternal, !GetAtt PodQueue.Arn, !Ref AWS::NoValue]

  CliReadPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What the elbow commands that change nothing need
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:Query]
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: sqs:GetQueueAttributes
            Resource: !GetAtt DeadLetterQueue.Arn
          - Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - ec2:DescribeInstances
              - ec2:DescribeManagedPrefixLists
              - !If [ServingExternal, "ec2:DescribeNetworkInterfaces", !Ref AWS::NoValue]
              - ec2:DescribeRouteTables
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSubnets
              - elasticloadbalancing:DescribeInstanceHealth
              - elasticloadbalancing:DescribeListenerCertificates
              - elasticloadbalancing:DescribeListeners
              - elasticloadbalancing:DescribeLoadBalancerAttributes
              - elasticloadbalancing:DescribeLoadBalancers
              - elasticloadbalancing:DescribeTags
              - elasticloadbalancing:DescribeTargetGroupAttributes
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"

  # `elbow teardown` reports its results as the functions do, with the source elbow.
  CliWritePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What the elbow commands that write need, besides the policy for reading
      PolicyDocument: !Sub
        - |
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "Events",
                "Effect": "Allow",
                "Action": "events:PutEvents",
                "Resource": "${EventBus.Arn}",
                "Condition": {
                  "ForAllValues:StringEquals": { "events:source": ["elbow", "elbow.admin"] },
                  "Null": { "events:source": "false" }
                }
              },
              {
                "Sid": "Table",
                "Effect": "Allow",
                "Action": ["dynamodb:DeleteItem", "dynamodb:PutItem"],
                "Resource": "${Table.Arn}"
              },
              {
                "Sid": "TakeDeadLetters",
                "Effect": "Allow",
                "Action": [
                  "sqs:ChangeMessageVisibility",
                  "sqs:DeleteMessage",
                  "sqs:ReceiveMessage"
                ],
                "Resource": "${DeadLetterQueue.Arn}"
              },
              {
                "Sid": "SendDeadLetters",
                "Effect": "Allow",
                "Action": "sqs:SendMessage",
                "Resource": [
                  "${ServiceChangedQueue.Arn}",
                  "${InstanceLaunchedQueue.Arn}",
                  "${RouteNeededQueue.Arn}",
                  "${ApiLoadBalancerQueue.Arn}",
                  "${SweepQueue.Arn}"${AndPodQueue}
                ]
              },
              {
                "Sid": "TearDown",
                "Effect": "Allow",
                "Action": [
                  "ec2:DeleteSecurityGroup",
                  "elasticloadbalancing:DeleteLoadBalancer",
                  "elasticloadbalancing:DeleteTargetGroup"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                ],
                "Condition": {
                  "Null": { "aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false" }
                }
              },
              {
                "Sid": "TearDownByLegacyTag",
                "Effect": "Allow",
                "Action": [
                  "ec2:DeleteSecurityGroup",
                  "elasticloadbalancing:DeleteLoadBalancer",
                  "elasticloadbalancing:DeleteTargetGroup"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                ],
                "Condition": {
                  "StringEquals": { "aws:ResourceTag/KubernetesCluster": "${ClusterName}" }
                }
              },
              {
                "Sid": "TearDownRulesAndRoutes",
                "Effect": "Allow",
                "Action": [
                  "ec2:DeleteRoute",
                  "ec2:RevokeSecurityGroupEgress",
                  "ec2:RevokeSecurityGroupIngress",
                  "ec2:UpdateSecurityGroupRuleDescriptionsIngress"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*"
                ],
                "Condition": {
                  "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
                }
              }${AndExternal}${AndBackendGroup}
            ]
          }
        - AndPodQueue: !If [ServingExternal, !Sub ', "${PodQueue.Arn}"', ""]
          AndExternal: !If
            - ServingExternal
            - !Sub
              - |
                , {
                  "Sid": "TearDownExternal",
                  "Effect": "Allow",
                  "Action": [
                    "ec2:DeleteSecurityGroup",
                    "elasticloadbalancing:DeleteLoadBalancer",
                    "elasticloadbalancing:DeleteTargetGroup"
                  ],
                  "Resource": [
                    "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                    "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/*",
                    "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                  ],
                  "Condition": {
                    "StringEquals": { "aws:ResourceTag/elbv2.k8s.aws/cluster": "${Cluster}" },
                    "Null": { "aws:ResourceTag/service.k8s.aws/stack": "false" }
                  }
                }
              - Cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
            - ""
          AndBackendGroup: !If
            - SharingBackendGroup
            - !Sub
              - |
                , {
                  "Sid": "TearDownBackendGroup",
                  "Effect": "Allow",
                  "Action": "ec2:DeleteSecurityGroup",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "Condition": {
                    "StringEquals": {
                      "aws:ResourceTag/elbv2.k8s.aws/cluster": "${Cluster}",
                      "aws:ResourceTag/elbv2.k8s.aws/resource": "backend-sg"
                    },
                    "ArnLike": { "ec2:Vpc": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}" }
                  }
                }
              - Cluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
            - ""

  # ---------- Which event goes to which queue

  ServiceChangedRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.relay]
            detail-type: [Service Changed]
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: { function: [service-changed] }
      Targets:
        - { Id: service-changed, Arn: !GetAtt ServiceChangedQueue.Arn }

  InstanceLaunchedRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.relay]
            detail-type: [Node Changed]
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: { function: [instance-launched] }
      Targets:
        - { Id: instance-launched, Arn: !GetAtt InstanceLaunchedQueue.Arn }

  PodRule:
    Type: AWS::Events::Rule
    Condition: ServingExternal
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        source: [elbow.relay]
        detail-type: [Pod Targets Changed]
      Targets:
        - { Id: pod, Arn: !GetAtt PodQueue.Arn }

  RouteNeededRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.relay]
            detail-type: [Route Needed]
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: { function: [route-needed] }
      Targets:
        - { Id: route-needed, Arn: !GetAtt RouteNeededQueue.Arn }

  ApiLoadBalancerRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.admin]
            detail-type: [API Load Balancer Changed]
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: { function: [api-load-balancer] }
      Targets:
        - { Id: api-load-balancer, Arn: !GetAtt ApiLoadBalancerQueue.Arn }

  SweepRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.relay]
            detail-type: [Cluster Snapshot, Cluster Digest]
          - source: [elbow.admin]
            detail-type: [Removal Approved]
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: { function: [sweep] }
      Targets:
        - { Id: sweep, Arn: !GetAtt SweepQueue.Arn }

  ResultRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        source: [elbow]
        detail-type: [Reconcile Result]
      Targets:
        - { Id: status, Arn: !GetAtt StatusQueue.Arn }

  InstanceStateRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
      Targets:
        - { Id: instance-launched, Arn: !GetAtt InstanceLaunchedQueue.Arn }
        - { Id: route-needed, Arn: !GetAtt RouteNeededQueue.Arn }
        - { Id: api-load-balancer, Arn: !GetAtt ApiLoadBalancerQueue.Arn }

  DrainRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [EC2 Spot Instance Interruption Warning]
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - { Id: instance-launched, Arn: !GetAtt InstanceLaunchedQueue.Arn }
        - { Id: api-load-balancer, Arn: !GetAtt ApiLoadBalancerQueue.Arn }

  ScheduleRule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: !Sub rate(${SweepMinutes} minutes)
      Targets:
        - { Id: sweep, Arn: !GetAtt SweepQueue.Arn }

  # A queue holds one policy, and deleting a QueuePolicy clears it. So splitting this resource
  # would leave the queues of an updated stack with none.
  #
  # The Deny statements are for roles that may read every queue of the account, as kops' may.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues:
        - !Ref ServiceChangedQueue
        - !Ref InstanceLaunchedQueue
        - !Ref RouteNeededQueue
        - !Ref ApiLoadBalancerQueue
        - !Ref SweepQueue
        - !Ref StatusQueue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: "*" # The queue that the policy is on.
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt ServiceChangedRule.Arn
                  - !GetAtt InstanceLaunchedRule.Arn
                  - !GetAtt RouteNeededRule.Arn
                  - !GetAtt ApiLoadBalancerRule.Arn
                  - !GetAtt SweepRule.Arn
                  - !GetAtt ResultRule.Arn
                  - !GetAtt InstanceStateRule.Arn
                  - !GetAtt DrainRule.Arn
                  - !GetAtt ScheduleRule.Arn
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt ServiceChangedQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !If
                  - NamingOperators
                  - !Split [",", !Sub "${ServiceChangedRole.Arn},${OperatorArns}"]
                  - !GetAtt ServiceChangedRole.Arn
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt InstanceLaunchedQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !If
                  - NamingOperators
                  - !Split [",", !Sub "${InstanceLaunchedRole.Arn},${OperatorArns}"]
                  - !GetAtt InstanceLaunchedRole.Arn
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt RouteNeededQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !If
                  - NamingOperators
                  - !Split [",", !Sub "${RouteNeededRole.Arn},${OperatorArns}"]
                  - !GetAtt RouteNeededRole.Arn
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt ApiLoadBalancerQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !If
                  - NamingOperators
                  - !Split [",", !Sub "${ApiLoadBalancerRole.Arn},${OperatorArns}"]
                  - !GetAtt ApiLoadBalancerRole.Arn
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt SweepQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !If
                  - NamingOperators
                  - !Split [",", !Sub "${SweepRole.Arn},${OperatorArns}"]
                  - !GetAtt SweepRole.Arn
          - !If
            - NamingRelay
            - Effect: Deny
              Principal: "*"
              Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
              Resource: !GetAtt StatusQueue.Arn
              Condition:
                ArnNotLike:
                  aws:PrincipalArn: !If
                    - NamingOperators
                    - !Split [",", !Sub "${RelayRoleArns},${OperatorArns}"]
                    - !Split [",", !Ref RelayRoleArns]
            - !Ref AWS::NoValue

  # QueuePolicy has no room for another queue.
  PodQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: ServingExternal
    Properties:
      Queues: [!Ref PodQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt PodQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt PodRule.Arn]
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt PodQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !If
                  - NamingOperators
                  - !Split [",", !Sub "${InstanceLaunchedRole.Arn},${OperatorArns}"]
                  - !GetAtt InstanceLaunchedRole.Arn

  DeadLetterQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: NamingOperators
    Properties:
      Queues: [!Ref DeadLetterQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:PurgeQueue, sqs:ReceiveMessage]
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition:
              ArnNotLike:
                aws:PrincipalArn: !Split [",", !Ref OperatorArns]

  # ---------- Alarms and the dashboard
  #
  # Each sweep reports the gauges once, so an alarm on one keeps its state between sweeps.
  # MissingSweepAlarm fires when those reports stop.

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: elbow gave up on an event. Its logs say why; `elbow redrive` replays it
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StuckKeyAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A load balancer or the routes keep failing. `elbow status` says which
      Namespace: elbow
      MetricName: StuckKeys
      Dimensions: [{ Name: Cluster, Value: !Ref ClusterName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SilentRelayAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The relay is silent, so changes in the cluster are not reaching AWS
      Namespace: elbow
      MetricName: RelaySilenceSeconds
      Dimensions: [{ Name: Cluster, Value: !Ref ClusterName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref RelaySilenceAlarmSeconds
      TreatMissingData: ignore
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HeldRemovalAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Most Services or Nodes vanished at once. If that is so, run `elbow approve`
      Namespace: elbow
      MetricName: HeldRemovals
      Dimensions: [{ Name: Cluster, Value: !Ref ClusterName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  UnhealthyBalancerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A load balancer has a listener with no healthy target. `elbow status` says which
      Namespace: elbow
      MetricName: UnhealthyBalancers
      Dimensions: [{ Name: Cluster, Value: !Ref ClusterName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  RelayMismatchAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The relay's mode or class differs from the stack's. `elbow doctor` says how
      Namespace: elbow
      MetricName: RelayMismatch
      Dimensions: [{ Name: Cluster, Value: !Ref ClusterName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # A template cannot add to SweepMinutes, so the wait is 13 minutes, two sweeps' time, or 25 hours.
  # Two sweeps' time does not suit every value: short periods may add up to a day at most.
  # Without FILL, CloudWatch would look further back for a report, and so fire later.
  MissingSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has reported, so elbow may be dead and its other alarms out of date
      EvaluationPeriods: !If [SweepingOften, 13, !If [SweepingHourlyOrSo, !Ref SweepMinutes, 25]]
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - { Id: sweeps, Label: Sweeps, Expression: "FILL(reports, 0)" }
        - Id: reports
          ReturnData: false
          MetricStat:
            Stat: SampleCount
            Period: !If [SweepingOften, 60, !If [SweepingHourlyOrSo, 120, 3600]]
            Metric:
              Namespace: elbow
              MetricName: StuckKeys
              Dimensions: [{ Name: Cluster, Value: !Ref ClusterName }]

  # One crash is retried after three minutes, and raises this only if that fails too.
  FunctionErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function keeps exiting, timing out or being throttled. See the dashboard and the logs
      EvaluationPeriods: 10
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - { Id: failures, Label: Failed invocations, Expression: SUM(METRICS()) }
        - Id: serviceChangedErrors
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref ServiceChangedFunction }]
        - Id: serviceChangedThrottles
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref ServiceChangedFunction }]
        - Id: instanceLaunchedErrors
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref InstanceLaunchedFunction }]
        - Id: instanceLaunchedThrottles
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref InstanceLaunchedFunction }]
        - Id: routeNeededErrors
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref RouteNeededFunction }]
        - Id: routeNeededThrottles
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref RouteNeededFunction }]
        - Id: apiLoadBalancerErrors
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref ApiLoadBalancerFunction }]
        - Id: apiLoadBalancerThrottles
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref ApiLoadBalancerFunction }]
        - Id: sweepErrors
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{ Name: FunctionName, Value: !Ref SweepFunction }]
        - Id: sweepThrottles
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref SweepFunction }]

  # A deferred message is hidden: for most of an hour of retries, or for DrainDeadlineSeconds. So a
  # queue's age counts only while it also has a visible message, which Lambda should have taken.
  OldestMessageAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function is not taking the messages on its queue. The dashboard says which
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 60
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - Id: oldest
          Label: Seconds waited
          Expression: MAX([serviceChanged, instanceLaunched, routeNeeded, apiLoadBalancer, sweep])
        - Id: serviceChanged
          ReturnData: false
          Expression: IF(serviceChangedVisible > 0, serviceChangedAge, 0)
        - Id: serviceChangedAge
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt ServiceChangedQueue.QueueName }]
        - Id: serviceChangedVisible
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt ServiceChangedQueue.QueueName }]
        - Id: instanceLaunched
          ReturnData: false
          Expression: IF(instanceLaunchedVisible > 0, instanceLaunchedAge, 0)
        - Id: instanceLaunchedAge
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt InstanceLaunchedQueue.QueueName }]
        - Id: instanceLaunchedVisible
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt InstanceLaunchedQueue.QueueName }]
        - Id: routeNeeded
          ReturnData: false
          Expression: IF(routeNeededVisible > 0, routeNeededAge, 0)
        - Id: routeNeededAge
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt RouteNeededQueue.QueueName }]
        - Id: routeNeededVisible
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt RouteNeededQueue.QueueName }]
        - Id: apiLoadBalancer
          ReturnData: false
          Expression: IF(apiLoadBalancerVisible > 0, apiLoadBalancerAge, 0)
        - Id: apiLoadBalancerAge
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt ApiLoadBalancerQueue.QueueName }]
        - Id: apiLoadBalancerVisible
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt ApiLoadBalancerQueue.QueueName }]
        - Id: sweep
          ReturnData: false
          Expression: IF(sweepVisible > 0, sweepAge, 0)
        - Id: sweepAge
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt SweepQueue.QueueName }]
        - Id: sweepVisible
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt SweepQueue.QueueName }]

  # The same for the pods' queue. An alarm can have ten metrics, and OldestMessageAlarm has them.
  OldestPodMessageAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: ServingExternal
    Properties:
      AlarmDescription: instance-launched is not taking the messages on the pods' queue
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 60
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - Id: oldest
          Label: Seconds waited
          Expression: IF(podVisible > 0, podAge, 0)
        - Id: podAge
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{ Name: QueueName, Value: !GetAtt PodQueue.QueueName }]
        - Id: podVisible
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 60
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{ Name: QueueName, Value: !GetAtt PodQueue.QueueName }]

  # A rule's ARN ends in rule/BUS/NAME, or on the default bus in rule/NAME.
  FailedDeliveryAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: EventBridge could not put an event on a queue, and dropped it. Check the queue's policy
      EvaluationPeriods: 15
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Metrics:
        - { Id: dropped, Label: Dropped events, Expression: SUM(METRICS()) }
        - Id: serviceChanged
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions:
                - { Name: EventBusName, Value: !Ref EventBus }
                - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt ServiceChangedRule.Arn]] }
        - Id: instanceLaunched
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions:
                - { Name: EventBusName, Value: !Ref EventBus }
                - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt InstanceLaunchedRule.Arn]] }
        - Id: routeNeeded
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions:
                - { Name: EventBusName, Value: !Ref EventBus }
                - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt RouteNeededRule.Arn]] }
        - Id: apiLoadBalancer
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions:
                - { Name: EventBusName, Value: !Ref EventBus }
                - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt ApiLoadBalancerRule.Arn]] }
        - Id: sweep
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions:
                - { Name: EventBusName, Value: !Ref EventBus }
                - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt SweepRule.Arn]] }
        - Id: result
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions:
                - { Name: EventBusName, Value: !Ref EventBus }
                - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt ResultRule.Arn]] }
        - Id: instanceState
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions: [{ Name: RuleName, Value: !Select [1, !Split ["/", !GetAtt InstanceStateRule.Arn]] }]
        - Id: drain
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions: [{ Name: RuleName, Value: !Select [1, !Split ["/", !GetAtt DrainRule.Arn]] }]
        - Id: schedule
          ReturnData: false
          MetricStat:
            Stat: Sum
            Period: 60
            Metric:
              Namespace: AWS/Events
              MetricName: FailedInvocations
              Dimensions: [{ Name: RuleName, Value: !Select [1, !Split ["/", !GetAtt ScheduleRule.Arn]] }]
        - !If
          - ServingExternal
          - Id: pod
            ReturnData: false
            MetricStat:
              Stat: Sum
              Period: 60
              Metric:
                Namespace: AWS/Events
                MetricName: FailedInvocations
                Dimensions:
                  - { Name: EventBusName, Value: !Ref EventBus }
                  - { Name: RuleName, Value: !Select [2, !Split ["/", !GetAtt PodRule.Arn]] }
          - !Ref AWS::NoValue

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub
        - |
          {
            "widgets": [
              {
                "type": "alarm", "width": 24, "height": 3,
                "properties": {
                  "title": "Alarms",
                  "alarms": [
                    "${MissingSweepAlarm.Arn}", "${FunctionErrorsAlarm.Arn}",
                    "${OldestMessageAlarm.Arn}", "${FailedDeliveryAlarm.Arn}",
                    "${DeadLettersAlarm.Arn}", "${StuckKeyAlarm.Arn}",
                    "${SilentRelayAlarm.Arn}", "${HeldRemovalAlarm.Arn}",
                    "${UnhealthyBalancerAlarm.Arn}", "${RelayMismatchAlarm.Arn}"${AndPodAlarm}
                  ]
                }
              },
              {
                "type": "metric", "width": 8, "height": 6,
                "properties": {
                  "title": "Calls to EC2 and ELB", "region": "${AWS::Region}", "stat": "Sum",
                  "metrics": [
                    ["elbow", "Reads", "Cluster", "${ClusterName}"],
                    ["elbow", "Writes", "Cluster", "${ClusterName}"],
                    ["elbow", "Throttles", "Cluster", "${ClusterName}"]
                  ]
                }
              },
              {
                "type": "metric", "width": 8, "height": 6,
                "properties": {
                  "title": "Events not carried out", "region": "${AWS::Region}", "stat": "Sum",
                  "metrics": [
                    ["elbow", "Deferrals", "Cluster", "${ClusterName}"],
                    ["elbow", "Refusals", "Cluster", "${ClusterName}"],
                    ["elbow", "Failures", "Cluster", "${ClusterName}"],
                    ["elbow", "Malformed", "Cluster", "${ClusterName}"]
                  ]
                }
              },
              {
                "type": "metric", "width": 8, "height": 6,
                "properties": {
                  "title": "Needing attention", "region": "${AWS::Region}", "stat": "Maximum",
                  "metrics": [
                    ["elbow", "StuckKeys", "Cluster", "${ClusterName}"],
                    ["elbow", "HeldRemovals", "Cluster", "${ClusterName}"],
                    ["elbow", "UnhealthyBalancers", "Cluster", "${ClusterName}"],
                    ["elbow", "OutOfBounds", "Cluster", "${ClusterName}"],
                    ["elbow", "RelayMismatch", "Cluster", "${ClusterName}"],
                    ["elbow", "Orphans", "Cluster", "${ClusterName}"]
                  ]
                }
              },
              {
                "type": "metric", "width": 8, "height": 6,
                "properties": {
                  "title": "Seconds since the relay was heard", "region": "${AWS::Region}", "stat": "Maximum",
                  "metrics": [
                    ["elbow", "RelaySilenceSeconds", "Cluster", "${ClusterName}"]
                  ]
                }
              },
              {
                "type": "metric", "width": 8, "height": 6,
                "properties": {
                  "title": "Oldest message, in seconds", "region": "${AWS::Region}", "stat": "Maximum",
                  "metrics": [
                    ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${ServiceChangedQueue.QueueName}", { "label": "service-changed" }],
                    ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${InstanceLaunchedQueue.QueueName}", { "label": "instance-launched" }],
                    ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${RouteNeededQueue.QueueName}", { "label": "route-needed" }],
                    ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${ApiLoadBalancerQueue.QueueName}", { "label": "api-load-balancer" }],
                    ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${SweepQueue.QueueName}", { "label": "sweep" }],
                    ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${StatusQueue.QueueName}", { "label": "status" }]${AndPodAge}
                  ]
                }
              },
              {
                "type": "metric", "width": 8, "height": 6,
                "properties": {
                  "title": "Crashes and timeouts", "region": "${AWS::Region}", "stat": "Sum",
                  "metrics": [
                    ["AWS/Lambda", "Errors", "FunctionName", "${ServiceChangedFunction}", { "label": "service-changed" }],
                    ["AWS/Lambda", "Errors", "FunctionName", "${InstanceLaunchedFunction}", { "label": "instance-launched" }],
                    ["AWS/Lambda", "Errors", "FunctionName", "${RouteNeededFunction}", { "label": "route-needed" }],
                    ["AWS/Lambda", "Errors", "FunctionName", "${ApiLoadBalancerFunction}", { "label": "api-load-balancer" }],
                    ["AWS/Lambda", "Errors", "FunctionName", "${SweepFunction}", { "label": "sweep" }]
                  ]
                }
              },
              {
                "type": "metric", "width": 12, "height": 6,
                "properties": {
                  "title": "Messages that no function has taken", "region": "${AWS::Region}", "stat": "Minimum",
                  "metrics": [
                    ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${ServiceChangedQueue.QueueName}", { "label": "service-changed" }],
                    ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${InstanceLaunchedQueue.QueueName}", { "label": "instance-launched" }],
                    ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${RouteNeededQueue.QueueName}", { "label": "route-needed" }],
                    ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${ApiLoadBalancerQueue.QueueName}", { "label": "api-load-balancer" }],
                    ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${SweepQueue.QueueName}", { "label": "sweep" }]${AndPodVisible}
                  ]
                }
              },
              {
                "type": "metric", "width": 12, "height": 6,
                "properties": {
                  "title": "Invocations that Lambda throttled", "region": "${AWS::Region}", "stat": "Sum",
                  "metrics": [
                    ["AWS/Lambda", "Throttles", "FunctionName", "${ServiceChangedFunction}", { "label": "service-changed" }],
                    ["AWS/Lambda", "Throttles", "FunctionName", "${InstanceLaunchedFunction}", { "label": "instance-launched" }],
                    ["AWS/Lambda", "Throttles", "FunctionName", "${RouteNeededFunction}", { "label": "route-needed" }],
                    ["AWS/Lambda", "Throttles", "FunctionName", "${ApiLoadBalancerFunction}", { "label": "api-load-balancer" }],
                    ["AWS/Lambda", "Throttles", "FunctionName", "${SweepFunction}", { "label": "sweep" }]
                  ]
                }
              },
              {
                "type": "metric", "width": 12, "height": 6,
                "properties": {
                  "title": "Sweeps", "region": "${AWS::Region}",
                  "annotations": { "alarms": ["${MissingSweepAlarm.Arn}"] }
                }
              },
              {
                "type": "metric", "width": 12, "height": 6,
                "properties": {
                  "title": "Events that EventBridge dropped", "region": "${AWS::Region}",
                  "annotations": { "alarms": ["${FailedDeliveryAlarm.Arn}"] }
                }
              },
              {
                "type": "log", "width": 24, "height": 8,
                "properties": {
                  "title": "Latest writes", "region": "${AWS::Region}", "view": "table",
                  "query": "SOURCE '${Logs}' | filter message = 'write' | fields @timestamp, key, cause, action | sort @timestamp desc | limit 100"
                }
              }
            ]
          }
        - AndPodAlarm: !If [ServingExternal, !Sub ', "${OldestPodMessageAlarm.Arn}"', ""]
          AndPodAge: !If
            - ServingExternal
            - !Sub ', ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${PodQueue.QueueName}", { "label": "pods" }]'
            - ""
          AndPodVisible: !If
            - ServingExternal
            - !Sub ', ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${PodQueue.QueueName}", { "label": "pods" }]'
            - ""

Outputs:
  EventBusName:
    Description: The relay's ELBOW_EVENT_BUS
    Value: !Ref EventBus
  StatusQueueUrl:
    Description: The relay's ELBOW_STATUS_QUEUE_URL
    Value: !Ref StatusQueue
  RelayPolicyArn:
    Description: The policy to attach to the relay's role
    Value: !Ref RelayPolicy
  ClusterDenyPolicyArn:
    Description: The policy that keeps the cluster's roles from changing load balancers, rules and routes
    Value: !Ref ClusterDenyPolicy
  CliReadPolicyArn:
    Description: The policy for elbow check, plan, guardrails, doctor, status and orphans
    Value: !Ref CliReadPolicy
  CliWritePolicyArn:
    Description: The policy that the other elbow commands need as well
    Value: !Ref CliWritePolicy
  TableName:
    Description: Facts, leases and results
    Value: !Ref Table
  LogGroupName:
    Description: The logs of all five functions
    Value: !Ref Logs
  DeadLetterQueueUrl:
    Description: Events that a function gave up on
    Value: !Ref DeadLetterQueue
  ServiceChangedQueueUrl:
    Description: Events for service-changed
    Value: !Ref ServiceChangedQueue
  InstanceLaunchedQueueUrl:
    Description: Events for instance-launched
    Value: !Ref InstanceLaunchedQueue
  PodQueueUrl:
    Condition: ServingExternal
    Description: Events about pods, for instance-launched
    Value: !Ref PodQueue
  RouteNeededQueueUrl:
    Description: Events for route-needed
    Value: !Ref RouteNeededQueue
  ApiLoadBalancerQueueUrl:
    Description: Events for api-load-balancer
    Value: !Ref ApiLoadBalancerQueue
  SweepQueueUrl:
    Description: Events for sweep
    Value: !Ref SweepQueue
