# Written by `make stack` from stack/src, which also gives the reason for each part.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: elbow - load balancers and pod routes for one Kubernetes cluster

Parameters:
  ClusterName:
    Type: String
    Description: "The NAME in the cluster's kubernetes.io/cluster/NAME tags: up to 100 letters, digits, dots, hyphens and underscores"
    AllowedPattern: "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
    ConstraintDescription: must be the NAME in the tag kubernetes.io/cluster/NAME

  VpcId:
    Type: String
    Description: The cluster's VPC
    AllowedPattern: vpc-[0-9a-f]{1,64}
    ConstraintDescription: must be the id of the cluster's VPC

  PodCidrs:
    Type: String
    Description: Comma-separated IPv4 and IPv6 ranges, without spaces, that hold every Node's pod CIDRs and do not overlap the VPC. none turns routes off. A Node whose range is outside them gets no route and NetworkUnavailable; but only a warning if that range is routed already, or is of a second address family that is not listed here
    AllowedPattern: none|((?!(|.*,)(?!(?![^,]*/0+(,|$))(((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}/([012]?[0-9]|3[0-2])|(([0-9a-fA-F]{1,4}:){6}([0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4})|(?!:*([0-9a-fA-F]{1,4}:+){6}([0-9a-fA-F]{1,4}:+[0-9a-fA-F]|[0-9]+[.]))([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)?::(([0-9a-fA-F]{1,4}:)*([0-9a-fA-F]{1,4}|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}))?)/(0?[0-9]{1,2}|1[01][0-9]|12[0-8]))(,|$))).+)?
    ConstraintDescription: must be none, or CIDRs other than /0, separated by commas

  Mode:
    Type: String
    Description: Use observe while another controller is at work. It only reports what enforce would change, and has no permission to change it
    AllowedValues: [enforce, observe]

  NlbSecurityGroups:
    Type: String
    Default: "true"
    Description: Give each new Network Load Balancer a security group, which is all that the nodes then admit. With false, node ports are open to its clients' addresses. AWS cannot add a group later
    AllowedValues: ["true", "false"]

  LoadBalancerClass:
    Type: String
    Default: ""
    Description: A spec.loadBalancerClass to serve, besides Services that have none

  ExternalServices:
    Type: String
    Default: "false"
    Description: Also serve the AWS Load Balancer Controller's Services, with pods as targets
    AllowedValues: ["true", "false"]

  ExternalByDefault:
    Type: String
    Default: "false"
    Description: With ExternalServices, treat each new Service that has no class as external, as that controller's webhook did
    AllowedValues: ["true", "false"]

  ExternalClusterName:
    Type: String
    Default: ""
    Description: That controller's --cluster-name, which goes into its names and tags. Empty means ClusterName
    AllowedPattern: ([A-Za-z0-9][A-Za-z0-9._-]{0,99})?
    ConstraintDescription: must be the AWS Load Balancer Controller's --cluster-name

  SharedBackendGroup:
    Type: String
    Default: external
    Description: "Which new Network Load Balancers get the shared backend group: external, all or none"
    AllowedValues: [external, all, none]

  TargetGroupBindings:
    Type: String
    Default: "false"
    Description: Also serve TargetGroupBindings, which fill target groups that were made elsewhere
    AllowedValues: ["true", "false"]

  Ingresses:
    Type: String
    Default: "false"
    Description: Also serve Ingresses, on Application Load Balancers
    AllowedValues: ["true", "false"]

  LegacyClusterTag:
    Type: String
    Default: auto
    Description: Whether new resources also get kops' tag, KubernetesCluster. With auto, they do if the cluster's instances have it
    AllowedValues: [auto, "true", "false"]

  DisableSecurityGroupIngress:
    Type: String
    Default: "false"
    Description: Write no rules for Services in the nodes' security groups
    AllowedValues: ["true", "false"]

  ElbSecurityGroup:
    Type: String
    Default: ""
    Description: One existing group for every Service's Classic load balancer. It is never edited, so a Service's source ranges are refused if it admits other addresses
    AllowedPattern: (sg-[0-9a-f]{1,64})?
    ConstraintDescription: must be a security group id

  HealthProbeMode:
    Type: String
    Default: ServiceNodePort
    Description: Shared checks one port for all Services, in place of each one's node port
    AllowedValues: [ServiceNodePort, Shared]

  SharedHealthProbePort:
    Type: String
    Default: "10256"
    Description: The port that is checked when HealthProbeMode is Shared
    AllowedPattern: \+?0*(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])
    ConstraintDescription: must be a whole number from 1 to 65535

  SharedHealthProbePath:
    Type: String
    Default: /healthz
    Description: The path that is checked when HealthProbeMode is Shared
    AllowedPattern: /.*
    ConstraintDescription: must be a path that starts with /

  RouteTableIds:
    Type: String
    Default: ""
    Description: Comma-separated tables for pod routes, in place of all that have the cluster's tag
    AllowedPattern: (rtb-[0-9a-f]{1,64}(,rtb-[0-9a-f]{1,64})*)?
    ConstraintDescription: must be route table ids, separated by commas without spaces

  UpstreamClusterName:
    Type: String
    Default: kubernetes
    Description: cloud-provider-aws's --cluster-name, which goes into the name of a Network Load Balancer's group

  LifecycleHook:
    Type: String
    Default: ""
    Description: The name of the Auto Scaling terminate hook that elbow completes after draining

  DrainDeadlineSeconds:
    Type: String
    Default: "300"
    Description: How long to wait for draining before completing that hook anyway; at most 7200
    AllowedPattern: \+?0*([0-9]{1,3}|[1-6][0-9]{3}|7[01][0-9]{2}|7200)
    ConstraintDescription: must be a whole number from 0 to 7200

  SettleSeconds:
    Type: String
    Default: "3"
    Description: How long AWS's reads are taken to lag its writes; at most 30
    AllowedPattern: \+?0*([12]?[0-9]|30)
    ConstraintDescription: must be a whole number from 0 to 30

  QuotaRulesPerGroup:
    Type: String
    Default: "60"
    Description: The account's quota of inbound rules in a security group
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaRoutesPerTable:
    Type: String
    Default: "500"
    Description: The account's quota of routes in a route table
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaClassicListeners:
    Type: String
    Default: "100"
    Description: The account's quota of listeners on a Classic load balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaClassicInstances:
    Type: String
    Default: "1000"
    Description: The account's quota of instances on a Classic load balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaNetworkTargets:
    Type: String
    Default: "3000"
    Description: The account's quota of targets on a Network Load Balancer. An instance counts once for each target group
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaNetworkTargetsPerZone:
    Type: String
    Default: "500"
    Description: The account's quota of such targets in one zone, and in all zones together when cross-zone balancing is on
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaTargetsPerGroup:
    Type: String
    Default: "1000"
    Description: The account's quota of targets in one target group
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaApplicationRules:
    Type: String
    Default: "100"
    Description: The account's quota of rules on an Application Load Balancer
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaApplicationCertificates:
    Type: String
    Default: "25"
    Description: The account's quota of certificates on one, besides each listener's default
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  QuotaApplicationTargets:
    Type: String
    Default: "1000"
    Description: The account's quota of targets on one. An instance counts once for each target group
    AllowedPattern: \+?0*([1-9]|1[0-8])[0-9]{0,18}
    ConstraintDescription: must be a whole number above 0

  PublicServices:
    Type: String
    Default: "*"
    Description: "A guardrail: the Services and Ingresses that may be internet-facing, as namespace/name with * as a wildcard, or none"
    AllowedPattern: none|(?!(|.*,)(?! *([a-z0-9*-]+/[a-z0-9.*-]+|[*]) *(,|$))).+
    ConstraintDescription: must be none, or a list of namespace/name in which * is a wildcard

  AllowedSourceRanges:
    Type: String
    Default: ""
    Description: "A guardrail: CIDRs that must hold an internet-facing Service's clients, or none. Empty allows any"
    AllowedPattern: any|none|((?!(|.*,)(?! *(((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}/([012]?[0-9]|3[0-2])|(([0-9a-fA-F]{1,4}:){6}([0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4})|(?!:*([0-9a-fA-F]{1,4}:+){6}([0-9a-fA-F]{1,4}:+[0-9a-fA-F]|[0-9]+[.]))([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)?::(([0-9a-fA-F]{1,4}:)*([0-9a-fA-F]{1,4}|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}))?)/(0?[0-9]{1,2}|1[01][0-9]|12[0-8])) *(,|$))).+)?
    ConstraintDescription: must be any, none, or CIDRs separated by commas

  AllowedResources:
    Type: String
    Default: ""
    Description: "A guardrail: the ids, ARNs and buckets that a Service may name, with * as a wildcard, or none. Empty allows any"
    AllowedPattern: (any|none|(?!(.*[, ])?(any|none)([, ]|$))(?!(|.*,)(?! *[A-Za-z0-9_.:/*+=@-]+ *(,|$))).+)?
    ConstraintDescription: must be any, none, or ids, ARNs and bucket names separated by commas

  IngressGroups:
    Type: String
    Default: "*"
    Description: "A guardrail: the groups that each namespace's Ingresses may join, as namespace/group with * as a wildcard, or none"
    AllowedPattern: none|(?!(|.*,)(?! *([a-z0-9*-]+/[a-z0-9.*-]+|[*]) *(,|$))).+
    ConstraintDescription: must be none, or a list of namespace/name in which * is a wildcard

  IngressHosts:
    Type: String
    Default: "*"
    Description: "A guardrail: the hosts that each namespace's Ingresses may serve, as namespace/host with * as a wildcard, or none"
    AllowedPattern: none|(?!(|.*,)(?! *([a-z0-9*-]+/[a-z0-9.*-]+|[*]) *(,|$))).+
    ConstraintDescription: must be none, or a list of namespace/name in which * is a wildcard

  NodePortRange:
    Type: String
    Default: ""
    Description: "A guardrail: the ports of a node that a Service may reach, such as 30000-32767. Empty allows any"
    AllowedPattern: (?:any|(?=(?:(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])(?:-(?=.)|$)){2}$)(?:.-.{2,}|.{2}-.{3,}|.{3}-.{4,}|.{4}-.{5}|(?=(?:.-.|.{2}-.{2}|.{3}-.{3}|.{4}-.{4}|.{5}-.{5})$)([0-9]*)(?:-\1|0.*-\1[1-9].*|1.*-\1[2-9].*|2.*-\1[3-9].*|3.*-\1[4-9].*|4.*-\1[5-9].*|5.*-\1[6-9].*|6.*-\1[7-9].*|7.*-\1[89].*|8.*-\1[9].*)))?
    ConstraintDescription: must be any, or a range such as 30000-32767

  ControlPlaneTargets:
    Type: String
    Default: "true"
    Description: "A guardrail: whether an instance of the control plane, by its tag or its Node's role label, may be a Service's target"
    AllowedValues: ["true", "false"]

  MaxLoadBalancers:
    Type: String
    Default: ""
    Description: "A guardrail: how many load balancers the Services and Ingresses may have. Empty sets no limit"
    AllowedPattern: "[0-9]{0,9}"
    ConstraintDescription: must be a whole number, or empty

  ProtectedServices:
    Type: String
    Default: ""
    Description: "A guardrail: the Services, bindings and Ingresses whose load balancers are deleted or emptied only after elbow approve"
    AllowedPattern: (none|(?!(|.*,)(?! *([a-z0-9*-]+/[a-z0-9.*-]+|[*]) *(,|$))).+)?
    ConstraintDescription: must be none, or a list of namespace/name in which * is a wildcard

  Architecture:
    Type: String
    Default: x86_64
    Description: "What the functions were built for: x86_64 or arm64. A bundle allows only its own"
    AllowedValues: [x86_64, arm64]

  MaximumConcurrency:
    Type: Number
    Default: 2
    Description: Batches that each function handles at once; 2 to 1000. ELB allows about ten calls a second
    MaxValue: 1000
    MinValue: 2

  BatchWindowSeconds:
    Type: Number
    Default: 0
    Description: With 1 to 20, events gather that long into batches of up to 100. With 0, up to 10 go at once, but Ingresses gather for a second
    MaxValue: 20
    MinValue: 0

  SweepMinutes:
    Type: Number
    Default: 10
    Description: Minutes between sweeps; 2 to 1440. Above 10, a dead stack is noticed later
    MaxValue: 1440
    MinValue: 2

  RelaySilenceAlarmSeconds:
    Type: Number
    Default: 120
    Description: How long the relay may go unheard before its alarm fires; at least 60. It sends a heartbeat every 50
    MinValue: 60

  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic that is told when an alarm fires or clears
    AllowedPattern: (arn:[a-z-]+:sns:.+)?
    ConstraintDescription: must be the ARN of an SNS topic

  LogRetentionDays:
    Type: Number
    Default: 30
    Description: "How long the functions' logs are kept: one of the periods that CloudWatch Logs offers"
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]

  PermissionsBoundaryArn:
    Type: String
    Default: ""
    Description: A managed policy to set as the permissions boundary of every role. It must allow all that the roles do
    AllowedPattern: (arn:[a-z-]+:iam::[0-9a-z]+:policy/.+)?
    ConstraintDescription: must be the ARN of a managed policy

  ProtectTable:
    Type: String
    Default: "false"
    Description: Turn on the table's deletion protection, so that it survives deleting the stack
    AllowedValues: ["true", "false"]

  AttachRelayPolicyTo:
    Type: String
    Default: ""
    Description: Comma-separated names of roles to which the stack attaches the relay's policy
    AllowedPattern: "[A-Za-z0-9_+=.@,-]*"
    ConstraintDescription: must be names of roles separated by commas, without spaces

  RelayRoleArns:
    Type: String
    Default: ""
    Description: Comma-separated roles that the relay runs as; up to 300 characters. If set, the status queue refuses other readers
    AllowedPattern: (arn:[a-z-]+:iam::[0-9]{12}:[^, ]+(,arn:[a-z-]+:iam::[0-9]{12}:[^, ]+)*)?
    ConstraintDescription: must be IAM ARNs separated by commas, without spaces, in 300 characters
    MaxLength: 300

  OperatorArns:
    Type: String
    Default: ""
    Description: Comma-separated roles and users that may read every queue; up to 300 characters. If set, the dead-letter queue refuses other readers
    AllowedPattern: (arn:[a-z-]+:iam::[0-9]{12}:[^, ]+(,arn:[a-z-]+:iam::[0-9]{12}:[^, ]+)*)?
    ConstraintDescription: must be IAM ARNs separated by commas, without spaces, in 300 characters
    MaxLength: 300

Conditions:
  Enforcing: !Equals [!Ref Mode, enforce]

  ChangingRoutes: !And
    - !Condition Enforcing
    - !Not [!Equals [!Ref PodCidrs, none]]
    - !Not [!Equals [!Ref PodCidrs, ""]]

  CompletingHook: !And
    - !Condition Enforcing
    - !Not [!Equals [!Ref LifecycleHook, ""]]

  ForbiddingPublic: !Equals [!Ref PublicServices, none]

  ServingExternal: !Equals [!Ref ExternalServices, "true"]

  ChangingExternal: !And [!Condition Enforcing, !Condition ServingExternal]

  ServingBindings: !Equals [!Ref TargetGroupBindings, "true"]

  FillingBoundGroups: !And [!Condition Enforcing, !Condition ServingBindings]

  ServingIngresses: !Equals [!Ref Ingresses, "true"]

  WithoutIngresses: !Not [!Equals [!Ref Ingresses, "true"]]

  ChangingIngresses: !And [!Condition Enforcing, !Condition ServingIngresses]

  FollowingPods: !Or
    - !Condition ServingExternal
    - !Condition ServingBindings
    - !Condition ServingIngresses

  SharingBackendGroup: !Or
    - !Condition ServingExternal
    - !Condition ServingIngresses
    - !Equals [!Ref SharedBackendGroup, all]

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

  AttachingRelayPolicy: !Not [!Equals [!Ref AttachRelayPolicyTo, ""]]

  NamingRelay: !Not [!Equals [!Ref RelayRoleArns, ""]]

  NamingOperators: !Not [!Equals [!Ref OperatorArns, ""]]

Globals:
  Function:
    Architectures: [!Ref Architecture]
    Environment:
      Variables:
        ELBOW_CLUSTER_NAME: !Ref ClusterName
        ELBOW_EVENT_BUS: !Ref EventBus
        ELBOW_MODE: !Ref Mode
        ELBOW_SETTLE_SECONDS: !Ref SettleSeconds
        ELBOW_TABLE: !Ref Table
        ELBOW_VPC_ID: !Ref VpcId
    Handler: bootstrap
    LoggingConfig: {LogGroup: !Ref Logs}
    MemorySize: 256
    Runtime: provided.al2023
    Timeout: 90

Resources:
  Table:
    Type: AWS::DynamoDB::Table
    Properties:
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      BillingMode: PAY_PER_REQUEST
      DeletionProtectionEnabled: !Ref ProtectTable
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}

  EventBus:
    Type: AWS::Events::EventBus
    Properties: {Name: !Ref AWS::StackName}

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /elbow/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  # ---------- The functions
  ServiceChangedFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: service-changed}
    Properties:
      Description: Keeps the load balancer of each Service
      CodeUri: '.'
      Environment:
        Variables:
          ELBOW_ALLOWED_RESOURCES: !Ref AllowedResources
          ELBOW_ALLOWED_SOURCE_RANGES: !Ref AllowedSourceRanges
          ELBOW_CONTROL_PLANE_TARGETS: !Ref ControlPlaneTargets
          ELBOW_DISABLE_SECURITY_GROUP_INGRESS: !Ref DisableSecurityGroupIngress
          ELBOW_ELB_SECURITY_GROUP: !Ref ElbSecurityGroup
          ELBOW_EXTERNAL_BY_DEFAULT: !Ref ExternalByDefault
          ELBOW_EXTERNAL_CLUSTER_NAME: !Ref ExternalClusterName
          ELBOW_EXTERNAL_SERVICES: !Ref ExternalServices
          ELBOW_HEALTH_PROBE_MODE: !Ref HealthProbeMode
          ELBOW_INGRESSES: !Ref Ingresses
          ELBOW_LEGACY_CLUSTER_TAG: !Ref LegacyClusterTag
          ELBOW_LOAD_BALANCER_CLASS: !Ref LoadBalancerClass
          ELBOW_MAX_LOAD_BALANCERS: !Ref MaxLoadBalancers
          ELBOW_NLB_SECURITY_GROUPS: !Ref NlbSecurityGroups
          ELBOW_NODE_PORT_RANGE: !Ref NodePortRange
          ELBOW_POD_CIDRS: !Ref PodCidrs
          ELBOW_PROTECTED_SERVICES: !Ref ProtectedServices
          ELBOW_PUBLIC_SERVICES: !Ref PublicServices
          ELBOW_QUEUE_URL: !Ref ServiceChangedQueue
          ELBOW_QUOTA_CLASSIC_INSTANCES: !Ref QuotaClassicInstances
          ELBOW_QUOTA_CLASSIC_LISTENERS: !Ref QuotaClassicListeners
          ELBOW_QUOTA_NETWORK_TARGETS: !Ref QuotaNetworkTargets
          ELBOW_QUOTA_NETWORK_TARGETS_PER_ZONE: !Ref QuotaNetworkTargetsPerZone
          ELBOW_QUOTA_RULES_PER_GROUP: !Ref QuotaRulesPerGroup
          ELBOW_QUOTA_TARGETS_PER_GROUP: !Ref QuotaTargetsPerGroup
          ELBOW_ROUTE_TABLE_IDS: !Ref RouteTableIds
          ELBOW_SHARED_BACKEND_GROUP: !Ref SharedBackendGroup
          ELBOW_SHARED_HEALTH_PROBE_PATH: !Ref SharedHealthProbePath
          ELBOW_SHARED_HEALTH_PROBE_PORT: !Ref SharedHealthProbePort
          ELBOW_TARGET_GROUP_BINDINGS: !Ref TargetGroupBindings
          ELBOW_UPSTREAM_CLUSTER_NAME: !Ref UpstreamClusterName
      Events:
        Queue:
          Type: SQS
          Properties:
            BatchSize: !If [Gathering, 100, 10]
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            Queue: !GetAtt ServiceChangedQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}
      Role: !GetAtt ServiceChangedRole.Arn

  ServiceChangedRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [Enforcing, !Ref CreatePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ChangePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref MembersPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ServicesPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ClusterFacingPolicy, !Ref AWS::NoValue]
        - !If [ChangingExternal, !Ref ExternalServicesPolicy, !Ref AWS::NoValue]
        - !If [FillingBoundGroups, !Ref BindingsPolicy, !Ref AWS::NoValue]
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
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
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - elasticloadbalancing:DescribeCapacityReservation
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeListenerAttributes
                  - elasticloadbalancing:DescribeListenerCertificates
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - ec2:DescribeManagedPrefixLists
                  - ec2:DescribeRouteTables
                  - !If [FollowingPods, ec2:DescribeNetworkInterfaces, !Ref AWS::NoValue]
                Resource: "*"

  IngressChangedFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: ingress-changed}
    Properties:
      Description: Keeps the Application Load Balancers of Ingresses
      CodeUri: '.'
      Environment:
        Variables:
          ELBOW_ALLOWED_RESOURCES: !Ref AllowedResources
          ELBOW_ALLOWED_SOURCE_RANGES: !Ref AllowedSourceRanges
          ELBOW_CONTROL_PLANE_TARGETS: !Ref ControlPlaneTargets
          ELBOW_DISABLE_SECURITY_GROUP_INGRESS: !Ref DisableSecurityGroupIngress
          ELBOW_EXTERNAL_CLUSTER_NAME: !Ref ExternalClusterName
          ELBOW_EXTERNAL_SERVICES: !Ref ExternalServices
          ELBOW_INGRESSES: !Ref Ingresses
          ELBOW_INGRESS_GROUPS: !Ref IngressGroups
          ELBOW_INGRESS_HOSTS: !Ref IngressHosts
          ELBOW_LEGACY_CLUSTER_TAG: !Ref LegacyClusterTag
          ELBOW_MAX_LOAD_BALANCERS: !Ref MaxLoadBalancers
          ELBOW_NODE_PORT_RANGE: !Ref NodePortRange
          ELBOW_POD_CIDRS: !Ref PodCidrs
          ELBOW_PROTECTED_SERVICES: !Ref ProtectedServices
          ELBOW_PUBLIC_SERVICES: !Ref PublicServices
          ELBOW_QUEUE_URL: !Ref IngressChangedQueue
          ELBOW_QUOTA_APPLICATION_CERTIFICATES: !Ref QuotaApplicationCertificates
          ELBOW_QUOTA_APPLICATION_RULES: !Ref QuotaApplicationRules
          ELBOW_QUOTA_APPLICATION_TARGETS: !Ref QuotaApplicationTargets
          ELBOW_QUOTA_RULES_PER_GROUP: !Ref QuotaRulesPerGroup
          ELBOW_QUOTA_TARGETS_PER_GROUP: !Ref QuotaTargetsPerGroup
          ELBOW_SHARED_BACKEND_GROUP: !Ref SharedBackendGroup
          ELBOW_TARGET_GROUP_BINDINGS: !Ref TargetGroupBindings
      Events:
        Queue:
          Type: SQS
          Properties:
            BatchSize: 100
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !If [Gathering, !Ref BatchWindowSeconds, 1]
            Queue: !GetAtt IngressChangedQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}
      Role: !GetAtt IngressChangedRole.Arn

  IngressChangedRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [ChangingIngresses, !Ref IngressesPolicy, !Ref AWS::NoValue]
        - !If [ChangingIngresses, !Ref IngressGroupsPolicy, !Ref AWS::NoValue]
        - !If [ChangingIngresses, !Ref IngressTargetsPolicy, !Ref AWS::NoValue]
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt IngressChangedQueue.Arn
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource: !GetAtt IngressChangedQueue.Arn
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - ec2:DescribeInstances
                  - ec2:DescribeManagedPrefixLists
                  - ec2:DescribeRouteTables
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - elasticloadbalancing:DescribeListenerAttributes
                  - elasticloadbalancing:DescribeListenerCertificates
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - !If [FollowingPods, ec2:DescribeNetworkInterfaces, !Ref AWS::NoValue]
                  - !If [ServingIngresses, acm:ListCertificates, !Ref AWS::NoValue]
                  - !If [ServingIngresses, elasticloadbalancing:DescribeRules, !Ref AWS::NoValue]
                  - !If
                    - ServingIngresses
                    - elasticloadbalancing:GetLoadBalancerWebACL
                    - !Ref AWS::NoValue
                  - !If [ServingIngresses, wafv2:GetWebACL, !Ref AWS::NoValue]
                  - !If [ServingIngresses, wafv2:GetWebACLForResource, !Ref AWS::NoValue]
                Resource: "*"

  InstanceLaunchedFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: instance-launched}
    Properties:
      Description: Keeps load balancers' targets in step with Nodes and instances
      CodeUri: '.'
      Environment:
        Variables:
          ELBOW_CONTROL_PLANE_TARGETS: !Ref ControlPlaneTargets
          ELBOW_DISABLE_SECURITY_GROUP_INGRESS: !Ref DisableSecurityGroupIngress
          ELBOW_DRAIN_DEADLINE_SECONDS: !Ref DrainDeadlineSeconds
          ELBOW_EXTERNAL_CLUSTER_NAME: !Ref ExternalClusterName
          ELBOW_EXTERNAL_SERVICES: !Ref ExternalServices
          ELBOW_INGRESSES: !Ref Ingresses
          ELBOW_LIFECYCLE_HOOK: !Ref LifecycleHook
          ELBOW_NODE_PORT_RANGE: !Ref NodePortRange
          ELBOW_POD_CIDRS: !Ref PodCidrs
          ELBOW_POD_QUEUE_URL: !If [FollowingPods, !Ref PodQueue, ""]
          ELBOW_QUEUE_URL: !Ref InstanceLaunchedQueue
          ELBOW_QUOTA_RULES_PER_GROUP: !Ref QuotaRulesPerGroup
          ELBOW_TARGET_GROUP_BINDINGS: !Ref TargetGroupBindings
      Events:
        Queue:
          Type: SQS
          Properties:
            BatchSize: !If [Gathering, 100, 10]
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            Queue: !GetAtt InstanceLaunchedQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}
      Role: !GetAtt InstanceLaunchedRole.Arn

  InstanceLaunchedRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [Enforcing, !Ref MembersPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ClusterFacingPolicy, !Ref AWS::NoValue]
        - !If [ChangingExternal, !Ref ExternalTargetsPolicy, !Ref AWS::NoValue]
        - !If [FillingBoundGroups, !Ref BindingsPolicy, !Ref AWS::NoValue]
        - !If [ChangingIngresses, !Ref IngressTargetsPolicy, !Ref AWS::NoValue]
        - !If [CompletingHook, !Ref LifecycleHookPolicy, !Ref AWS::NoValue]
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: CalledByLambdaToPoll
                Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource:
                  - !GetAtt InstanceLaunchedQueue.Arn
                  - !If [FollowingPods, !GetAtt PodQueue.Arn, !Ref AWS::NoValue]
              - Effect: Allow
                Action: sqs:ChangeMessageVisibility
                Resource:
                  - !GetAtt InstanceLaunchedQueue.Arn
                  - !If [FollowingPods, !GetAtt PodQueue.Arn, !Ref AWS::NoValue]
              - Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeSecurityGroups
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - !If [FollowingPods, ec2:DescribeNetworkInterfaces, !Ref AWS::NoValue]
                Resource: "*"

  PodQueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: FollowingPods
    Properties:
      BatchSize: 10
      EventSourceArn: !GetAtt PodQueue.Arn
      FunctionName: !Ref InstanceLaunchedFunction
      FunctionResponseTypes: [ReportBatchItemFailures]
      MaximumBatchingWindowInSeconds: 0
      ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}

  RouteNeededFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: route-needed}
    Properties:
      Description: Keeps a VPC route to each Node's pods
      CodeUri: '.'
      Environment:
        Variables:
          ELBOW_POD_CIDRS: !Ref PodCidrs
          ELBOW_QUEUE_URL: !Ref RouteNeededQueue
          ELBOW_QUOTA_ROUTES_PER_TABLE: !Ref QuotaRoutesPerTable
          ELBOW_ROUTE_TABLE_IDS: !Ref RouteTableIds
      Events:
        Queue:
          Type: SQS
          Properties:
            BatchSize: !If [Gathering, 100, 10]
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            Queue: !GetAtt RouteNeededQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}
      Role: !GetAtt RouteNeededRole.Arn

  RouteNeededRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [ChangingRoutes, !Ref RoutesPolicy, !Ref AWS::NoValue]
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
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
                Action: [ec2:DescribeInstances, ec2:DescribeRouteTables]
                Resource: "*"

  ApiLoadBalancerFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: {Binary: api-load-balancer}
    Properties:
      Description: Keeps the API server's load balancer
      CodeUri: '.'
      Environment:
        Variables:
          ELBOW_ELB_SECURITY_GROUP: !Ref ElbSecurityGroup
          ELBOW_LEGACY_CLUSTER_TAG: !Ref LegacyClusterTag
          ELBOW_NLB_SECURITY_GROUPS: !Ref NlbSecurityGroups
          ELBOW_QUEUE_URL: !Ref ApiLoadBalancerQueue
          ELBOW_QUOTA_CLASSIC_INSTANCES: !Ref QuotaClassicInstances
          ELBOW_QUOTA_CLASSIC_LISTENERS: !Ref QuotaClassicListeners
          ELBOW_QUOTA_NETWORK_TARGETS: !Ref QuotaNetworkTargets
          ELBOW_QUOTA_NETWORK_TARGETS_PER_ZONE: !Ref QuotaNetworkTargetsPerZone
          ELBOW_QUOTA_RULES_PER_GROUP: !Ref QuotaRulesPerGroup
          ELBOW_QUOTA_TARGETS_PER_GROUP: !Ref QuotaTargetsPerGroup
      Events:
        Queue:
          Type: SQS
          Properties:
            BatchSize: !If [Gathering, 100, 10]
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            Queue: !GetAtt ApiLoadBalancerQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}
      Role: !GetAtt ApiLoadBalancerRole.Arn

  ApiLoadBalancerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [Enforcing, !Ref CreatePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ChangePolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref MembersPolicy, !Ref AWS::NoValue]
        - !If [Enforcing, !Ref ApiServerPolicy, !Ref AWS::NoValue]
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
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
                  - elasticloadbalancing:DescribeCapacityReservation
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeListenerAttributes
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
      BuildProperties: {Binary: sweep}
    Properties:
      Description: Records snapshots, watches health, and asks the other functions to repair drift
      CodeUri: '.'
      Environment:
        Variables:
          ELBOW_ALLOWED_RESOURCES: !Ref AllowedResources
          ELBOW_ALLOWED_SOURCE_RANGES: !Ref AllowedSourceRanges
          ELBOW_CONTROL_PLANE_TARGETS: !Ref ControlPlaneTargets
          ELBOW_DISABLE_SECURITY_GROUP_INGRESS: !Ref DisableSecurityGroupIngress
          ELBOW_DRAIN_DEADLINE_SECONDS: !Ref DrainDeadlineSeconds
          ELBOW_ELB_SECURITY_GROUP: !Ref ElbSecurityGroup
          ELBOW_EXTERNAL_BY_DEFAULT: !Ref ExternalByDefault
          ELBOW_EXTERNAL_CLUSTER_NAME: !Ref ExternalClusterName
          ELBOW_EXTERNAL_SERVICES: !Ref ExternalServices
          ELBOW_HEALTH_PROBE_MODE: !Ref HealthProbeMode
          ELBOW_INGRESSES: !Ref Ingresses
          ELBOW_INGRESS_GROUPS: !Ref IngressGroups
          ELBOW_INGRESS_HOSTS: !Ref IngressHosts
          ELBOW_LEGACY_CLUSTER_TAG: !Ref LegacyClusterTag
          ELBOW_LIFECYCLE_HOOK: !Ref LifecycleHook
          ELBOW_LOAD_BALANCER_CLASS: !Ref LoadBalancerClass
          ELBOW_MAX_LOAD_BALANCERS: !Ref MaxLoadBalancers
          ELBOW_NLB_SECURITY_GROUPS: !Ref NlbSecurityGroups
          ELBOW_NODE_PORT_RANGE: !Ref NodePortRange
          ELBOW_POD_CIDRS: !Ref PodCidrs
          ELBOW_PROTECTED_SERVICES: !Ref ProtectedServices
          ELBOW_PUBLIC_SERVICES: !Ref PublicServices
          ELBOW_QUEUE_URL: !Ref SweepQueue
          ELBOW_QUOTA_APPLICATION_CERTIFICATES: !Ref QuotaApplicationCertificates
          ELBOW_QUOTA_APPLICATION_RULES: !Ref QuotaApplicationRules
          ELBOW_QUOTA_APPLICATION_TARGETS: !Ref QuotaApplicationTargets
          ELBOW_QUOTA_CLASSIC_INSTANCES: !Ref QuotaClassicInstances
          ELBOW_QUOTA_CLASSIC_LISTENERS: !Ref QuotaClassicListeners
          ELBOW_QUOTA_NETWORK_TARGETS: !Ref QuotaNetworkTargets
          ELBOW_QUOTA_NETWORK_TARGETS_PER_ZONE: !Ref QuotaNetworkTargetsPerZone
          ELBOW_QUOTA_ROUTES_PER_TABLE: !Ref QuotaRoutesPerTable
          ELBOW_QUOTA_RULES_PER_GROUP: !Ref QuotaRulesPerGroup
          ELBOW_QUOTA_TARGETS_PER_GROUP: !Ref QuotaTargetsPerGroup
          ELBOW_ROLE_IDS: !Sub ${ServiceChangedRole.RoleId},${IngressChangedRole.RoleId},${InstanceLaunchedRole.RoleId},${RouteNeededRole.RoleId},${ApiLoadBalancerRole.RoleId}
          ELBOW_ROUTE_TABLE_IDS: !Ref RouteTableIds
          ELBOW_SHARED_BACKEND_GROUP: !Ref SharedBackendGroup
          ELBOW_SHARED_HEALTH_PROBE_PATH: !Ref SharedHealthProbePath
          ELBOW_SHARED_HEALTH_PROBE_PORT: !Ref SharedHealthProbePort
          ELBOW_TARGET_GROUP_BINDINGS: !Ref TargetGroupBindings
          ELBOW_UPSTREAM_CLUSTER_NAME: !Ref UpstreamClusterName
      Events:
        Queue:
          Type: SQS
          Properties:
            BatchSize: !If [Gathering, 100, 10]
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            Queue: !GetAtt SweepQueue.Arn
            ScalingConfig: {MaximumConcurrency: !Ref MaximumConcurrency}
      Role: !GetAtt SweepRole.Arn

  SweepRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: [!Ref FunctionPolicy]
      PermissionsBoundary: !If [Bounded, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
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
                  - autoscaling:DescribeAutoScalingGroups
                  - ec2:DescribeInstances
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - elasticloadbalancing:DescribeCapacityReservation
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeListenerAttributes
                  - elasticloadbalancing:DescribeListenerCertificates
                  - elasticloadbalancing:DescribeListeners
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - ec2:DescribeManagedPrefixLists
                  - ec2:DescribeRouteTables
                  - !If [FollowingPods, ec2:DescribeNetworkInterfaces, !Ref AWS::NoValue]
                  - !If [ServingIngresses, acm:ListCertificates, !Ref AWS::NoValue]
                  - !If [ServingIngresses, elasticloadbalancing:DescribeRules, !Ref AWS::NoValue]
                  - !If
                    - ServingIngresses
                    - elasticloadbalancing:GetLoadBalancerWebACL
                    - !Ref AWS::NoValue
                  - !If [ServingIngresses, wafv2:GetWebACL, !Ref AWS::NoValue]
                  - !If [ServingIngresses, wafv2:GetWebACLForResource, !Ref AWS::NoValue]
                Resource: "*"

  # ---------- The functions' permissions to write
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
              "ForAllValues:StringEquals": {"events:source": elbow}
              "Null": {"events:source": "false"}
          - Sid: CalledByLambdaToLog
            Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn

  CreatePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Make load balancers, target groups and security groups with the cluster's tag
      PolicyDocument: !Sub |-
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Balancers",
              "Effect": "Allow",
              "Action": ["elasticloadbalancing:CreateLoadBalancer","elasticloadbalancing:CreateTargetGroup"],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
              ],
              "Condition": {"StringEquals":{"aws:RequestTag/kubernetes.io/cluster/${ClusterName}":"owned"}}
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
              "Condition": {"StringEquals":{"elasticloadbalancing:CreateAction":["CreateListener","CreateLoadBalancer","CreateTargetGroup"]}}
            },
            {
              "Sid": "Groups",
              "Effect": "Allow",
              "Action": "ec2:CreateSecurityGroup",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {"StringEquals":{"aws:RequestTag/kubernetes.io/cluster/${ClusterName}":"owned"}}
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
              "Condition": {"StringEquals":{"ec2:CreateAction":"CreateSecurityGroup"}}
            },
            {
              "Sid": "CalledByElbToMakeItsRole",
              "Effect": "Allow",
              "Action": "iam:CreateServiceLinkedRole",
              "Resource": "arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/elasticloadbalancing.amazonaws.com/*",
              "Condition": {"StringEquals":{"iam:AWSServiceName":"elasticloadbalancing.amazonaws.com"}}
            },
            {
              "Sid": "CalledByElbToValidate",
              "Effect": "Allow",
              "Action": ["ec2:DescribeAddresses","ec2:DescribeAvailabilityZones","ec2:GetSecurityGroupsForVpc"],
              "Resource": "*"
            },
            {
              "Sid": "NeverConsent",
              "Effect": "Deny",
              "Action": ["elasticloadbalancing:AddTags","elasticloadbalancing:CreateTargetGroup","elasticloadbalancing:RemoveTags"],
              "Resource": "*",
              "Condition": {"ForAnyValue:StringEqualsIgnoreCase":{"aws:TagKeys":"elbow/cluster/${ClusterName}"}}
            },
            {
              "Sid": "NorForAnotherCluster",
              "Effect": "Deny",
              "Action": ["elasticloadbalancing:AddTags","elasticloadbalancing:CreateTargetGroup","elasticloadbalancing:RemoveTags"],
              "Resource": "*",
              "Condition": {"ForAnyValue:StringLike":{"aws:TagKeys":"elbow/cluster/*"}}
            }
          ]
        }

  ChangePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Change and delete the cluster's load balancers, target groups and security groups
      PolicyDocument: !Sub |-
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
              "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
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
              "Condition": {"StringEquals":{"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}}
            },
            {
              "Sid": "Groups",
              "Effect": "Allow",
              "Action": ["ec2:CreateTags","ec2:DeleteSecurityGroup"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}
              }
            },
            {
              "Sid": "GroupsByLegacyTag",
              "Effect": "Allow",
              "Action": ["ec2:CreateTags","ec2:DeleteSecurityGroup"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                "Null": {"aws:ResourceTag/elbv2.k8s.aws/resource":"true"},
                "StringEquals": {"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}
              }
            },
            {
              "Sid": "UntagGroups",
              "Effect": "Allow",
              "Action": "ec2:DeleteTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
            },
            {
              "Sid": "UntagGroupsByLegacyTag",
              "Effect": "Allow",
              "Action": "ec2:DeleteTags",
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {
                "Null": {"aws:ResourceTag/elbv2.k8s.aws/resource":"true"},
                "StringEquals": {"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}
              }
            }
          ]
        }

  MembersPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Register instances with the cluster's load balancers, and let traffic in
      PolicyDocument: !Sub |-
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
                "ec2:DescribeVpcPeeringConnections",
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
              "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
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
              "Condition": {"StringEquals":{"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}}
            },
            {
              "Sid": "Ingress",
              "Effect": "Allow",
              "Action": ["ec2:AuthorizeSecurityGroupIngress","ec2:RevokeSecurityGroupIngress"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {"ArnLike":{"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"}}
            }
          ]
        }

  ServicesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: What only the load balancers of Services need
      PolicyDocument: !Sub
        - |-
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
                "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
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
                "Condition": {"StringEquals":{"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}}
              },
              {
                "Sid": "Listeners",
                "Effect": "Allow",
                "Action": [
                  "elasticloadbalancing:AddListenerCertificates",
                  "elasticloadbalancing:AddTags",
                  "elasticloadbalancing:DeleteListener",
                  "elasticloadbalancing:ModifyListener",
                  "elasticloadbalancing:ModifyListenerAttributes",
                  "elasticloadbalancing:RemoveListenerCertificates",
                  "elasticloadbalancing:RemoveTags"
                ],
                "Resource": [
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/a???????????????????????????????/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/b???????????????????????????????/*"
                ]
              }${ForbiddingPublic1}${SharingBackendGroup2}${ServingIngresses3}
            ]
          }
        - ForbiddingPublic1: !If
            - ForbiddingPublic
            - |-
              , {
                "Sid": "NothingPublic",
                "Effect": "Deny",
                "Action": "elasticloadbalancing:CreateLoadBalancer",
                "Resource": "*",
                "Condition": {"StringEquals":{"elasticloadbalancing:Scheme":"internet-facing"}}
              }
            - ""
          ServingIngresses3: !If
            - ServingIngresses
            - |-
              , {
                "Sid": "NeverAnIngress",
                "Effect": "Deny",
                "Action": ["ec2:*","elasticloadbalancing:*"],
                "Resource": "*",
                "Condition": {"Null":{"aws:ResourceTag/ingress.k8s.aws/stack":"false"}}
              }
            - ""
          SharingBackendGroup2: !If
            - SharingBackendGroup
            - !Sub
              - |-
                , {
                  "Sid": "BackendGroup",
                  "Effect": "Allow",
                  "Action": "ec2:CreateSecurityGroup",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "Condition": {
                    "StringEquals": {"aws:RequestTag/elbv2.k8s.aws/cluster":"${ExternalCluster}","aws:RequestTag/elbv2.k8s.aws/resource":"backend-sg"}
                  }
                }
              - ExternalCluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
            - ""

  ClusterFacingPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: Share the nodes' rules between load balancers, and keep away from the API server's
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Descriptions
            Effect: Allow
            Action: ec2:UpdateSecurityGroupRuleDescriptionsIngress
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              ArnLike:
                "ec2:Vpc": !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}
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
              - !If
                - ServingBindings
                - !Ref AWS::NoValue
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tcp-*
              - !If
                - ServingBindings
                - !Ref AWS::NoValue
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tls-*
              - !If
                - ServingBindings
                - !Ref AWS::NoValue
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/kops-controller-*
              - !If
                - ServingBindings
                - !Ref AWS::NoValue
                - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/etcd-cilium-*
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
                  "aws:RequestTag/service.k8s.aws/stack": "true"
                  "aws:ResourceTag/service.k8s.aws/stack": "true"
            - !Ref AWS::NoValue
          - !If
            - ServingExternal
            - Sid: NorAListenerWithThatTag
              Effect: Deny
              Action: elasticloadbalancing:CreateListener
              Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/api-*
              Condition: {"Null": {"aws:ResourceTag/service.k8s.aws/stack": "true"}}
            - !Ref AWS::NoValue
          - !If
            - ServingExternal
            - Sid: NorANameLikeKops
              Effect: Deny
              Action: elasticloadbalancing:CreateLoadBalancer
              Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/api-*-??????/*
            - !Ref AWS::NoValue

  ApiServerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: Enforcing
    Properties:
      Description: What only the API server's load balancer needs
      PolicyDocument: !Sub |-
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
              "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
            },
            {
              "Sid": "RestoreClassicPolicies",
              "Effect": "Allow",
              "Action": "elasticloadbalancing:SetLoadBalancerPoliciesOfListener",
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
              "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
            },
            {
              "Sid": "RestoreClassicPoliciesByLegacyTag",
              "Effect": "Allow",
              "Action": "elasticloadbalancing:SetLoadBalancerPoliciesOfListener",
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
              "Condition": {"StringEquals":{"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}}
            },
            {
              "Sid": "Egress",
              "Effect": "Allow",
              "Action": ["ec2:AuthorizeSecurityGroupEgress","ec2:RevokeSecurityGroupEgress"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
              "Condition": {"ArnLike":{"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"}}
            }
          ]
        }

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
              "Null": {"aws:RequestTag/service.k8s.aws/stack": "false"}
              StringEquals:
                "aws:RequestTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: Balancers
            Effect: Allow
            Action:
              - elasticloadbalancing:AddListenerCertificates
              - elasticloadbalancing:CreateListener
              - elasticloadbalancing:DeleteListener
              - elasticloadbalancing:DeleteLoadBalancer
              - elasticloadbalancing:DeleteTargetGroup
              - elasticloadbalancing:DeregisterTargets
              - elasticloadbalancing:ModifyCapacityReservation
              - elasticloadbalancing:ModifyListener
              - elasticloadbalancing:ModifyListenerAttributes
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
              "Null": {"aws:ResourceTag/service.k8s.aws/stack": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: Groups
            Effect: Allow
            Action: ec2:DeleteSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              ArnLike:
                "ec2:Vpc": !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}
              "Null": {"aws:ResourceTag/service.k8s.aws/stack": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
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
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/net/*
            Condition:
              "ForAllValues:StringNotLike":
                "aws:TagKeys": [kubernetes.io/cluster/*, kubernetes.io/service-name, KubernetesCluster]
              "Null": {"aws:ResourceTag/service.k8s.aws/stack": "false", "aws:TagKeys": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: NeverClaimBalancers
            Effect: Deny
            Action: elasticloadbalancing:AddTags
            Resource: "*"
            Condition:
              "ForAnyValue:StringEqualsIgnoreCase":
                "aws:TagKeys":
                  - elbv2.k8s.aws/cluster
                  - elbv2.k8s.aws/resource
                  - service.k8s.aws/resource
                  - service.k8s.aws/stack
              "Null": {"elasticloadbalancing:CreateAction": "true"}
          - Sid: NeverClaimGroups
            Effect: Deny
            Action: ec2:CreateTags
            Resource: "*"
            Condition:
              "ForAnyValue:StringEqualsIgnoreCase":
                "aws:TagKeys":
                  - elbv2.k8s.aws/cluster
                  - elbv2.k8s.aws/resource
                  - service.k8s.aws/resource
                  - service.k8s.aws/stack
              "Null": {"ec2:CreateAction": "true"}
          - Sid: NeverDisown
            Effect: Deny
            Action: [ec2:DeleteTags, elasticloadbalancing:RemoveTags]
            Resource: "*"
            Condition:
              "ForAnyValue:StringEqualsIgnoreCase":
                "aws:TagKeys":
                  - elbv2.k8s.aws/cluster
                  - elbv2.k8s.aws/resource
                  - service.k8s.aws/resource
                  - service.k8s.aws/stack
          - Sid: NeverAnIngress
            Effect: Deny
            Action: [ec2:*, elasticloadbalancing:*]
            Resource: "*"
            Condition: {"Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false"}}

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
            Action:
              - elasticloadbalancing:DeregisterTargets
              - elasticloadbalancing:RegisterTargets
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              "Null": {"aws:ResourceTag/service.k8s.aws/stack": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - !If
            - WithoutIngresses
            - Sid: NeverAnIngress
              Effect: Deny
              Action: [ec2:*, elasticloadbalancing:*]
              Resource: "*"
              Condition: {"Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false"}}
            - !Ref AWS::NoValue

  BindingsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: FillingBoundGroups
    Properties:
      Description: Register with target groups whose owners have given them the cluster's consent tag
      PolicyDocument: !Sub |-
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Targets",
              "Effect": "Allow",
              "Action": ["elasticloadbalancing:DeregisterTargets","elasticloadbalancing:RegisterTargets"],
              "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*",
              "Condition": {"Null":{"aws:ResourceTag/elbow/cluster/${ClusterName}":"false"}}
            },
            {
              "Sid": "NeverTheApiServersTargets",
              "Effect": "Deny",
              "Action": ["elasticloadbalancing:DeregisterTargets","elasticloadbalancing:RegisterTargets"],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tcp-*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tls-*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/kops-controller-*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/etcd-cilium-*"
              ],
              "Condition": {"Null":{"aws:ResourceTag/elbow/cluster/${ClusterName}":"true"}}
            },
            {
              "Sid": "NorItsGroups",
              "Effect": "Deny",
              "Action": [
                "elasticloadbalancing:AddTags",
                "elasticloadbalancing:CreateTargetGroup",
                "elasticloadbalancing:DeleteTargetGroup",
                "elasticloadbalancing:ModifyTargetGroup",
                "elasticloadbalancing:ModifyTargetGroupAttributes",
                "elasticloadbalancing:RemoveTags"
              ],
              "Resource": [
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tcp-*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/tls-*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/kops-controller-*",
                "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/etcd-cilium-*"
              ]
            }
          ]
        }

  IngressesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingIngresses
    Properties:
      Description: Make, change and delete the Application Load Balancers of the cluster's Ingresses
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Create
            Effect: Allow
            Action:
              - elasticloadbalancing:CreateLoadBalancer
              - elasticloadbalancing:CreateTargetGroup
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              "Null": {"aws:RequestTag/ingress.k8s.aws/stack": "false"}
              StringEquals:
                "aws:RequestTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: TagWhatIsNew
            Effect: Allow
            Action: elasticloadbalancing:AddTags
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener-rule/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              StringEquals:
                "elasticloadbalancing:CreateAction": [CreateListener, CreateLoadBalancer, CreateRule, CreateTargetGroup]
          - Sid: Change
            Effect: Allow
            Action:
              - elasticloadbalancing:AddListenerCertificates
              - elasticloadbalancing:CreateListener
              - elasticloadbalancing:CreateRule
              - elasticloadbalancing:DeleteListener
              - elasticloadbalancing:DeleteLoadBalancer
              - elasticloadbalancing:DeleteRule
              - elasticloadbalancing:DeleteTargetGroup
              - elasticloadbalancing:ModifyListener
              - elasticloadbalancing:ModifyListenerAttributes
              - elasticloadbalancing:ModifyLoadBalancerAttributes
              - elasticloadbalancing:ModifyRule
              - elasticloadbalancing:ModifyTargetGroup
              - elasticloadbalancing:ModifyTargetGroupAttributes
              - elasticloadbalancing:RemoveListenerCertificates
              - elasticloadbalancing:SetIpAddressType
              - elasticloadbalancing:SetSecurityGroups
              - elasticloadbalancing:SetSubnets
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener-rule/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              "Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: Tags
            Effect: Allow
            Action: [elasticloadbalancing:AddTags, elasticloadbalancing:RemoveTags]
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener-rule/app/*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              "ForAllValues:StringNotLike":
                "aws:TagKeys":
                  - elbv2.k8s.aws/*
                  - ingress.k8s.aws/*
                  - service.k8s.aws/*
                  - kubernetes.io/cluster/*
                  - kubernetes.io/service-name
                  - KubernetesCluster
              "Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false", "aws:TagKeys": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: MadeByHand
            Effect: Allow
            Action:
              - elasticloadbalancing:DeleteListener
              - elasticloadbalancing:DeleteRule
              - elasticloadbalancing:ModifyRule
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener/app/k8s-*
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener-rule/app/k8s-*
            Condition: {"Null": {"aws:ResourceTag/elbv2.k8s.aws/cluster": "true"}}
          - Sid: Priorities
            Effect: Allow
            Action: elasticloadbalancing:SetRulePriorities
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:listener-rule/app/*
          - Sid: WebAcls
            Effect: Allow
            Action: wafv2:AssociateWebACL
            Resource:
              - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*
              - !Sub arn:${AWS::Partition}:wafv2:${AWS::Region}:${AWS::AccountId}:regional/webacl/*
          - Sid: NoWebAcl
            Effect: Allow
            Action: wafv2:DisassociateWebACL
            Resource: "*"
          - Sid: CalledByWafToAssociate
            Effect: Allow
            Action:
              - elasticloadbalancing:CreateWebACLAssociation
              - elasticloadbalancing:DeleteWebACLAssociation
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*
          - Sid: CalledByWaf
            Effect: Allow
            Action: elasticloadbalancing:SetWebAcl
            Resource: "*"
          - Sid: CalledByElbForLogins
            Effect: Allow
            Action: cognito-idp:DescribeUserPoolClient
            Resource: "*"
          - !If
            - ForbiddingPublic
            - Sid: NothingPublic
              Effect: Deny
              Action: elasticloadbalancing:CreateLoadBalancer
              Resource: "*"
              Condition: {StringEquals: {"elasticloadbalancing:Scheme": internet-facing}}
            - !Ref AWS::NoValue
          - Sid: CalledByElbToMakeItsRole
            Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/elasticloadbalancing.amazonaws.com/*
            Condition: {StringEquals: {"iam:AWSServiceName": elasticloadbalancing.amazonaws.com}}
          - Sid: CalledByElbToValidate
            Effect: Allow
            Action:
              - ec2:DescribeAddresses
              - ec2:DescribeAvailabilityZones
              - ec2:GetSecurityGroupsForVpc
            Resource: "*"
          - Sid: NeverConsent
            Effect: Deny
            Action:
              - elasticloadbalancing:AddTags
              - elasticloadbalancing:CreateTargetGroup
              - elasticloadbalancing:RemoveTags
            Resource: "*"
            Condition:
              "ForAnyValue:StringEqualsIgnoreCase": {"aws:TagKeys": !Sub "elbow/cluster/${ClusterName}"}
          - Sid: NorForAnotherCluster
            Effect: Deny
            Action:
              - elasticloadbalancing:AddTags
              - elasticloadbalancing:CreateTargetGroup
              - elasticloadbalancing:RemoveTags
            Resource: "*"
            Condition: {"ForAnyValue:StringLike": {"aws:TagKeys": elbow/cluster/*}}

  IngressGroupsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingIngresses
    Properties:
      Description: Keep the security groups of those load balancers, and let them reach their targets
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Create
            Effect: Allow
            Action: ec2:CreateSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              "Null": {"aws:RequestTag/ingress.k8s.aws/stack": "false"}
              StringEquals:
                "aws:RequestTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: BackendGroup
            Effect: Allow
            Action: ec2:CreateSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              StringEquals:
                "aws:RequestTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
                "aws:RequestTag/elbv2.k8s.aws/resource": backend-sg
          - Sid: InTheVpc
            Effect: Allow
            Action: ec2:CreateSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}
          - Sid: TagWhatIsNew
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition: {StringEquals: {"ec2:CreateAction": CreateSecurityGroup}}
          - Sid: Delete
            Effect: Allow
            Action: ec2:DeleteSecurityGroup
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              ArnLike:
                "ec2:Vpc": !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}
              "Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: Tags
            Effect: Allow
            Action: [ec2:CreateTags, ec2:DeleteTags]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              "ForAllValues:StringNotLike":
                "aws:TagKeys":
                  - elbv2.k8s.aws/*
                  - ingress.k8s.aws/*
                  - service.k8s.aws/*
                  - kubernetes.io/cluster/*
                  - kubernetes.io/service-name
                  - KubernetesCluster
              "Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false", "aws:TagKeys": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
          - Sid: Rules
            Effect: Allow
            Action:
              - ec2:AuthorizeSecurityGroupIngress
              - ec2:RevokeSecurityGroupIngress
              - ec2:UpdateSecurityGroupRuleDescriptionsIngress
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition:
              ArnLike:
                "ec2:Vpc": !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}
          - Sid: NeverAServicesOwnGroup
            Effect: Deny
            Action: ec2:*
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
            Condition: {"Null": {"aws:ResourceTag/service.k8s.aws/stack": "false"}}
          - Sid: CalledByElbToValidateTargets
            Effect: Allow
            Action:
              - ec2:DescribeAccountAttributes
              - ec2:DescribeClassicLinkInstances
              - ec2:DescribeInternetGateways
              - ec2:DescribeSubnets
              - ec2:DescribeVpcClassicLink
              - ec2:DescribeVpcPeeringConnections
              - ec2:DescribeVpcs
            Resource: "*"

  IngressTargetsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingIngresses
    Properties:
      Description: Register with the target groups of the cluster's Ingresses
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Targets
            Effect: Allow
            Action:
              - elasticloadbalancing:DeregisterTargets
              - elasticloadbalancing:RegisterTargets
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
            Condition:
              "Null": {"aws:ResourceTag/ingress.k8s.aws/stack": "false"}
              StringEquals:
                "aws:ResourceTag/elbv2.k8s.aws/cluster": !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]

  RoutesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: ChangingRoutes
    Properties:
      Description: Change the cluster's route tables, and let its instances forward traffic
      PolicyDocument: !Sub
        - |-
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "Routes",
                "Effect": "Allow",
                "Action": ["ec2:CreateRoute","ec2:DeleteRoute","ec2:ReplaceRoute"],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                "Condition": {
                  "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                  "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}
                }
              },
              {
                "Sid": "RoutesByLegacyTag",
                "Effect": "Allow",
                "Action": ["ec2:CreateRoute","ec2:DeleteRoute","ec2:ReplaceRoute"],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                "Condition": {
                  "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                  "StringEquals": {"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}
                }
              },
              {
                "Sid": "RoutesInNamedTables",
                "Effect": "Allow",
                "Action": ["ec2:CreateRoute","ec2:DeleteRoute","ec2:ReplaceRoute"],
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:route-table/*",
                "Condition": {
                  "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                  "StringEquals": {"ec2:RouteTableID":["${NamedTables}"]}
                }
              },
              {
                "Sid": "Instances",
                "Effect": "Allow",
                "Action": "ec2:ModifyInstanceAttribute",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "Condition": {
                  "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"},
                  "StringEqualsIgnoreCaseIfExists": {"ec2:Attribute":"SourceDestCheck","ec2:Attribute/SourceDestCheck":"false"}
                }
              },
              {
                "Sid": "InstancesByLegacyTag",
                "Effect": "Allow",
                "Action": "ec2:ModifyInstanceAttribute",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:instance/*",
                "Condition": {
                  "StringEquals": {"aws:ResourceTag/KubernetesCluster":"${ClusterName}"},
                  "StringEqualsIgnoreCaseIfExists": {"ec2:Attribute":"SourceDestCheck","ec2:Attribute/SourceDestCheck":"false"}
                }
              },
              {
                "Sid": "Interfaces",
                "Effect": "Allow",
                "Action": "ec2:ModifyNetworkInterfaceAttribute",
                "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:network-interface/*",
                "Condition": {
                  "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                  "StringEqualsIgnoreCaseIfExists": {"ec2:Attribute":"SourceDestCheck","ec2:Attribute/SourceDestCheck":"false"}
                }
              }
            ]
          }
        - NamedTables: !Join ["\",\"", !Split [",", !Ref RouteTableIds]]

  LifecycleHookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: CompletingHook
    Properties:
      Description: Let the cluster's Auto Scaling groups go on terminating a drained instance
      PolicyDocument: !Sub |-
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "Hook",
              "Effect": "Allow",
              "Action": "autoscaling:CompleteLifecycleAction",
              "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
              "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
            },
            {
              "Sid": "HookByLegacyTag",
              "Effect": "Allow",
              "Action": "autoscaling:CompleteLifecycleAction",
              "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
              "Condition": {"StringEquals":{"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}}
            }
          ]
        }

  # ---------- Policies for roles outside the stack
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
              "ForAllValues:StringEquals": {"events:source": elbow.relay}
              "Null": {"events:source": "false"}
          - Effect: Allow
            Action: [sqs:DeleteMessage, sqs:ReceiveMessage]
            Resource: !GetAtt StatusQueue.Arn
      Roles: !If
        - AttachingRelayPolicy
        - !Split [",", !Ref AttachRelayPolicyTo]
        - !Ref AWS::NoValue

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
              - !GetAtt DeadLetterQueue.Arn
              - !GetAtt ServiceChangedQueue.Arn
              - !GetAtt IngressChangedQueue.Arn
              - !GetAtt InstanceLaunchedQueue.Arn
              - !GetAtt RouteNeededQueue.Arn
              - !GetAtt ApiLoadBalancerQueue.Arn
              - !GetAtt SweepQueue.Arn
              - !If [FollowingPods, !GetAtt PodQueue.Arn, !Ref AWS::NoValue]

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
          - !If
            - Notifying
            - Effect: Allow
              Action: sns:GetTopicAttributes
              Resource: !Ref AlarmTopicArn
            - !Ref AWS::NoValue
          - Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - ec2:DescribeInstances
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSubnets
              - elasticloadbalancing:DescribeCapacityReservation
              - elasticloadbalancing:DescribeInstanceHealth
              - elasticloadbalancing:DescribeListenerAttributes
              - elasticloadbalancing:DescribeListenerCertificates
              - elasticloadbalancing:DescribeListeners
              - elasticloadbalancing:DescribeLoadBalancerAttributes
              - elasticloadbalancing:DescribeLoadBalancers
              - elasticloadbalancing:DescribeTags
              - elasticloadbalancing:DescribeTargetGroupAttributes
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
              - ec2:DescribeManagedPrefixLists
              - ec2:DescribeRouteTables
              - !If [FollowingPods, ec2:DescribeNetworkInterfaces, !Ref AWS::NoValue]
              - !If [ServingIngresses, acm:ListCertificates, !Ref AWS::NoValue]
              - !If [ServingIngresses, elasticloadbalancing:DescribeRules, !Ref AWS::NoValue]
              - !If
                - ServingIngresses
                - elasticloadbalancing:GetLoadBalancerWebACL
                - !Ref AWS::NoValue
              - !If [ServingIngresses, wafv2:GetWebACL, !Ref AWS::NoValue]
              - !If [ServingIngresses, wafv2:GetWebACLForResource, !Ref AWS::NoValue]
            Resource: "*"

  CliWritePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What the elbow commands that write need, besides the policy for reading
      PolicyDocument: !Sub
        - |-
          {
            "Version": "2012-10-17",
            "Statement": [
              {
                "Sid": "Events",
                "Effect": "Allow",
                "Action": "events:PutEvents",
                "Resource": "${EventBus.Arn}",
                "Condition": {"ForAllValues:StringEquals":{"events:source":["elbow","elbow.admin"]},"Null":{"events:source":"false"}}
              },
              {
                "Sid": "Table",
                "Effect": "Allow",
                "Action": ["dynamodb:DeleteItem","dynamodb:PutItem"],
                "Resource": "${Table.Arn}"
              },
              {
                "Sid": "TakeDeadLetters",
                "Effect": "Allow",
                "Action": ["sqs:ChangeMessageVisibility","sqs:DeleteMessage","sqs:ReceiveMessage"],
                "Resource": "${DeadLetterQueue.Arn}"
              },
              {
                "Sid": "SendDeadLetters",
                "Effect": "Allow",
                "Action": "sqs:SendMessage",
                "Resource": [
                  "${ServiceChangedQueue.Arn}",
                  "${IngressChangedQueue.Arn}",
                  "${InstanceLaunchedQueue.Arn}",
                  "${RouteNeededQueue.Arn}",
                  "${ApiLoadBalancerQueue.Arn}",
                  "${SweepQueue.Arn}"${FollowingPods1}
                ]
              },
              {
                "Sid": "TearDown",
                "Effect": "Allow",
                "Action": ["ec2:DeleteSecurityGroup","elasticloadbalancing:DeleteLoadBalancer","elasticloadbalancing:DeleteTargetGroup"],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                ],
                "Condition": {"Null":{"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}":"false"}}
              },
              {
                "Sid": "TearDownByLegacyTag",
                "Effect": "Allow",
                "Action": ["ec2:DeleteSecurityGroup","elasticloadbalancing:DeleteLoadBalancer","elasticloadbalancing:DeleteTargetGroup"],
                "Resource": [
                  "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                  "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                ],
                "Condition": {"StringEquals":{"aws:ResourceTag/KubernetesCluster":"${ClusterName}"}}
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
                "Condition": {"ArnLike":{"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"}}
              }${ServingExternal2}${ServingIngresses3}${ServingBindings4}${SharingBackendGroup5}
            ]
          }
        - FollowingPods1: !If [FollowingPods, !Sub ", \"${PodQueue.Arn}\"", ""]
          ServingBindings4: !If
            - ServingBindings
            - !Sub |-
              , {
                "Sid": "TearDownBindings",
                "Effect": "Allow",
                "Action": "elasticloadbalancing:DeregisterTargets",
                "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*",
                "Condition": {"Null":{"aws:ResourceTag/elbow/cluster/${ClusterName}":"false"}}
              }
            - ""
          ServingExternal2: !If
            - ServingExternal
            - !Sub
              - |-
                , {
                  "Sid": "TearDownExternal",
                  "Effect": "Allow",
                  "Action": ["ec2:DeleteSecurityGroup","elasticloadbalancing:DeleteLoadBalancer","elasticloadbalancing:DeleteTargetGroup"],
                  "Resource": [
                    "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                    "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/net/*",
                    "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                  ],
                  "Condition": {
                    "Null": {"aws:ResourceTag/service.k8s.aws/stack":"false"},
                    "StringEquals": {"aws:ResourceTag/elbv2.k8s.aws/cluster":"${ExternalCluster}"}
                  }
                }
              - ExternalCluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
            - ""
          ServingIngresses3: !If
            - ServingIngresses
            - !Sub
              - |-
                , {
                  "Sid": "TearDownIngresses",
                  "Effect": "Allow",
                  "Action": ["ec2:DeleteSecurityGroup","elasticloadbalancing:DeleteLoadBalancer","elasticloadbalancing:DeleteTargetGroup"],
                  "Resource": [
                    "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                    "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/app/*",
                    "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*"
                  ],
                  "Condition": {
                    "Null": {"aws:ResourceTag/ingress.k8s.aws/stack":"false"},
                    "StringEquals": {"aws:ResourceTag/elbv2.k8s.aws/cluster":"${ExternalCluster}"}
                  }
                }
              - ExternalCluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
            - ""
          SharingBackendGroup5: !If
            - SharingBackendGroup
            - !Sub
              - |-
                , {
                  "Sid": "TearDownBackendGroup",
                  "Effect": "Allow",
                  "Action": "ec2:DeleteSecurityGroup",
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*",
                  "Condition": {
                    "ArnLike": {"ec2:Vpc":"arn:${AWS::Partition}:ec2:${AWS::Region}:*:vpc/${VpcId}"},
                    "StringEquals": {"aws:ResourceTag/elbv2.k8s.aws/cluster":"${ExternalCluster}","aws:ResourceTag/elbv2.k8s.aws/resource":"backend-sg"}
                  }
                }
              - ExternalCluster: !If [NamingExternalCluster, !Ref ExternalClusterName, !Ref ClusterName]
            - ""

  # ---------- Queues
  ServiceChangedQueue:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  IngressChangedQueue:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  InstanceLaunchedQueue:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  RouteNeededQueue:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  ApiLoadBalancerQueue:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  SweepQueue:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  PodQueue:
    Type: AWS::SQS::Queue
    Condition: FollowingPods
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 50
      SqsManagedSseEnabled: true
      VisibilityTimeout: 180

  StatusQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 3600
      SqsManagedSseEnabled: true
      VisibilityTimeout: 5

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties: {MessageRetentionPeriod: 1209600, SqsManagedSseEnabled: true}

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: "*"
            Condition:
              ArnEquals:
                "aws:SourceArn":
                  - !GetAtt ServiceChangedRule.Arn
                  - !GetAtt InstanceLaunchedRule.Arn
                  - !GetAtt RouteNeededRule.Arn
                  - !GetAtt ApiLoadBalancerRule.Arn
                  - !GetAtt SweepRule.Arn
                  - !GetAtt ResultRule.Arn
                  - !GetAtt InstanceStateRule.Arn
                  - !GetAtt DrainRule.Arn
                  - !GetAtt ScheduleRule.Arn
                  - !GetAtt WatchRule.Arn
                  - !GetAtt TrailRule.Arn
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt ServiceChangedQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${ServiceChangedRole.Arn},${OperatorArns}"]
                  - !GetAtt ServiceChangedRole.Arn
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt InstanceLaunchedQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${InstanceLaunchedRole.Arn},${OperatorArns}"]
                  - !GetAtt InstanceLaunchedRole.Arn
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt RouteNeededQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${RouteNeededRole.Arn},${OperatorArns}"]
                  - !GetAtt RouteNeededRole.Arn
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt ApiLoadBalancerQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${ApiLoadBalancerRole.Arn},${OperatorArns}"]
                  - !GetAtt ApiLoadBalancerRole.Arn
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt SweepQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${SweepRole.Arn},${OperatorArns}"]
                  - !GetAtt SweepRole.Arn
          - !If
            - NamingRelay
            - Effect: Deny
              Principal: "*"
              Action:
                - sqs:ChangeMessageVisibility
                - sqs:DeleteMessage
                - sqs:PurgeQueue
                - sqs:ReceiveMessage
              Resource: !GetAtt StatusQueue.Arn
              Condition:
                ArnNotLike:
                  "aws:PrincipalArn": !If
                    - NamingOperators
                    - !Split [",", !Sub "${RelayRoleArns},${OperatorArns}"]
                    - !Split [",", !Ref RelayRoleArns]
            - !Ref AWS::NoValue
      Queues:
        - !Ref ServiceChangedQueue
        - !Ref InstanceLaunchedQueue
        - !Ref RouteNeededQueue
        - !Ref ApiLoadBalancerQueue
        - !Ref SweepQueue
        - !Ref StatusQueue

  IngressChangedQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt IngressChangedQueue.Arn
            Condition: {ArnEquals: {"aws:SourceArn": [!GetAtt IngressChangedRule.Arn]}}
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt IngressChangedQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${IngressChangedRole.Arn},${OperatorArns}"]
                  - !GetAtt IngressChangedRole.Arn
      Queues: [!Ref IngressChangedQueue]

  PodQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: FollowingPods
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt PodQueue.Arn
            Condition: {ArnEquals: {"aws:SourceArn": [!GetAtt PodRule.Arn]}}
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt PodQueue.Arn
            Condition:
              ArnNotLike:
                "aws:PrincipalArn": !If
                  - NamingOperators
                  - !Split [",", !Sub "${InstanceLaunchedRole.Arn},${OperatorArns}"]
                  - !GetAtt InstanceLaunchedRole.Arn
      Queues: [!Ref PodQueue]

  DeadLetterQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: NamingOperators
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              - sqs:PurgeQueue
              - sqs:ReceiveMessage
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition: {ArnNotLike: {"aws:PrincipalArn": !Split [",", !Ref OperatorArns]}}
      Queues: [!Ref DeadLetterQueue]

  # ---------- Which event goes to which queue
  ServiceChangedRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.relay]
            detail-type: [Service Changed, Target Group Binding Changed]
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: {function: [service-changed]}
      Targets: [{Id: service-changed, Arn: !GetAtt ServiceChangedQueue.Arn}]

  IngressChangedRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - {source: [elbow.relay], detail-type: [Ingress Changed]}
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: {function: [ingress-changed]}
      Targets: [{Id: ingress-changed, Arn: !GetAtt IngressChangedQueue.Arn}]

  InstanceLaunchedRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - {source: [elbow.relay], detail-type: [Node Changed]}
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: {function: [instance-launched]}
      Targets: [{Id: instance-launched, Arn: !GetAtt InstanceLaunchedQueue.Arn}]

  RouteNeededRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - {source: [elbow.relay], detail-type: [Route Needed]}
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: {function: [route-needed]}
      Targets: [{Id: route-needed, Arn: !GetAtt RouteNeededQueue.Arn}]

  ApiLoadBalancerRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - {source: [elbow.admin], detail-type: [API Load Balancer Changed]}
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: {function: [api-load-balancer]}
      Targets: [{Id: api-load-balancer, Arn: !GetAtt ApiLoadBalancerQueue.Arn}]

  SweepRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern:
        $or:
          - source: [elbow.relay]
            detail-type: [Cluster Snapshot, Cluster Digest, Relay Heartbeat]
          - {source: [elbow.admin], detail-type: [Removal Approved]}
          - source: [elbow]
            detail-type: [Reconcile Requested]
            detail: {function: [sweep]}
      Targets: [{Id: sweep, Arn: !GetAtt SweepQueue.Arn}]

  ResultRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref EventBus
      EventPattern: {source: [elbow], detail-type: [Reconcile Result]}
      Targets: [{Id: status, Arn: !GetAtt StatusQueue.Arn}]

  InstanceStateRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern: {source: [aws.ec2], detail-type: [EC2 Instance State-change Notification]}
      Targets:
        - {Id: instance-launched, Arn: !GetAtt InstanceLaunchedQueue.Arn}
        - {Id: route-needed, Arn: !GetAtt RouteNeededQueue.Arn}
        - {Id: api-load-balancer, Arn: !GetAtt ApiLoadBalancerQueue.Arn}

  DrainRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        $or:
          - {source: [aws.ec2], detail-type: [EC2 Spot Instance Interruption Warning]}
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - {Id: instance-launched, Arn: !GetAtt InstanceLaunchedQueue.Arn}
        - {Id: api-load-balancer, Arn: !GetAtt ApiLoadBalancerQueue.Arn}

  ScheduleRule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: !Sub rate(${SweepMinutes} minutes)
      Targets: [{Id: sweep, Arn: !GetAtt SweepQueue.Arn}]

  WatchRule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: sweep
          Arn: !GetAtt SweepQueue.Arn
          InputTransformer:
            InputPathsMap: {time: $.time}
            InputTemplate: "{\"source\": \"elbow\", \"detail-type\": \"Watch Requested\", \"time\": \"<time>\"}"

  TrailRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        $or:
          - source: [aws.ec2]
            detail-type: [AWS API Call via CloudTrail]
            account: [!Ref AWS::AccountId]
            detail:
              errorCode: [{exists: false}]
              eventName:
                - AuthorizeSecurityGroupIngress
                - CreateRoute
                - DeleteRoute
                - DeleteSecurityGroup
                - ModifySecurityGroupRules
                - ReplaceRoute
                - RevokeSecurityGroupEgress
                - RevokeSecurityGroupIngress
                - UpdateSecurityGroupRuleDescriptionsEgress
                - UpdateSecurityGroupRuleDescriptionsIngress
            region: [!Ref AWS::Region]
          - source: [aws.elasticloadbalancing]
            detail-type: [AWS API Call via CloudTrail]
            account: [!Ref AWS::AccountId]
            detail: {errorCode: [{exists: false}]}
            region: [!Ref AWS::Region]
      Targets: [{Id: sweep, Arn: !GetAtt SweepQueue.Arn}]

  PodRule:
    Type: AWS::Events::Rule
    Condition: FollowingPods
    Properties:
      EventBusName: !Ref EventBus
      EventPattern: {source: [elbow.relay], detail-type: [Pod Targets Changed]}
      Targets: [{Id: pod, Arn: !GetAtt PodQueue.Arn}]

  # ---------- Alarms and the dashboard
  ContestedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Someone keeps undoing elbow's repairs, perhaps another controller. `elbow doctor` says who
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      DatapointsToAlarm: 1
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      EvaluationPeriods: 5
      MetricName: Contested
      Namespace: elbow
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: notBreaching

  MissingSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has reported, so elbow may be dead and its other alarms out of date
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: LessThanThreshold
      EvaluationPeriods: !If [SweepingOften, 13, !If [SweepingHourlyOrSo, !Ref SweepMinutes, 25]]
      Metrics:
        - {Id: sweeps, Expression: "FILL(reports, 0)", Label: Sweeps}
        - Id: reports
          MetricStat:
            Metric:
              Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
              MetricName: StuckKeys
              Namespace: elbow
            Period: !If [SweepingOften, 60, !If [SweepingHourlyOrSo, 120, 3600]]
            Stat: SampleCount
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 1
      TreatMissingData: breaching

  FunctionErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function keeps exiting, timing out or being throttled. See the dashboard and the logs
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      DatapointsToAlarm: 2
      EvaluationPeriods: 10
      Metrics:
        - {Id: failures, Expression: SUM(METRICS()), Label: Failed invocations}
        - Id: serviceChangedErrors
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref ServiceChangedFunction}]
              MetricName: Errors
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: serviceChangedThrottles
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref ServiceChangedFunction}]
              MetricName: Throttles
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: instanceLaunchedErrors
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref InstanceLaunchedFunction}]
              MetricName: Errors
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: instanceLaunchedThrottles
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref InstanceLaunchedFunction}]
              MetricName: Throttles
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: routeNeededErrors
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref RouteNeededFunction}]
              MetricName: Errors
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: routeNeededThrottles
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref RouteNeededFunction}]
              MetricName: Throttles
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: apiLoadBalancerErrors
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref ApiLoadBalancerFunction}]
              MetricName: Errors
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: apiLoadBalancerThrottles
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref ApiLoadBalancerFunction}]
              MetricName: Throttles
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: sweepErrors
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref SweepFunction}]
              MetricName: Errors
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: sweepThrottles
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref SweepFunction}]
              MetricName: Throttles
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 0
      TreatMissingData: notBreaching

  OldestMessageAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function is not taking the messages on its queue. The dashboard says which
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanOrEqualToThreshold
      EvaluationPeriods: 3
      Metrics:
        - Id: oldest
          Expression: MAX([serviceChanged, instanceLaunched, routeNeeded, apiLoadBalancer, sweep])
          Label: Seconds waited
        - Id: serviceChanged
          Expression: IF(serviceChangedVisible > 0, serviceChangedAge, 0)
          ReturnData: false
        - Id: serviceChangedAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt ServiceChangedQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: serviceChangedVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt ServiceChangedQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
        - Id: instanceLaunched
          Expression: IF(instanceLaunchedVisible > 0, instanceLaunchedAge, 0)
          ReturnData: false
        - Id: instanceLaunchedAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt InstanceLaunchedQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: instanceLaunchedVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt InstanceLaunchedQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
        - Id: routeNeeded
          Expression: IF(routeNeededVisible > 0, routeNeededAge, 0)
          ReturnData: false
        - Id: routeNeededAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt RouteNeededQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: routeNeededVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt RouteNeededQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
        - Id: apiLoadBalancer
          Expression: IF(apiLoadBalancerVisible > 0, apiLoadBalancerAge, 0)
          ReturnData: false
        - Id: apiLoadBalancerAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt ApiLoadBalancerQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: apiLoadBalancerVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt ApiLoadBalancerQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
        - Id: sweep
          Expression: IF(sweepVisible > 0, sweepAge, 0)
          ReturnData: false
        - Id: sweepAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt SweepQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: sweepVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt SweepQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 60
      TreatMissingData: notBreaching

  FailedDeliveryAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: EventBridge could not put an event on a queue, and dropped it. Check the queue's policy
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      DatapointsToAlarm: 1
      EvaluationPeriods: 15
      Metrics:
        - {Id: dropped, Expression: SUM(METRICS()), Label: Dropped events}
        - Id: serviceChanged
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt ServiceChangedRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: instanceLaunched
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt InstanceLaunchedRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: routeNeeded
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt RouteNeededRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: apiLoadBalancer
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt ApiLoadBalancerRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: sweep
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt SweepRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: result
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt ResultRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: instanceState
          MetricStat:
            Metric:
              Dimensions:
                - Name: RuleName
                  Value: !Select [1, !Split [/, !GetAtt InstanceStateRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: drain
          MetricStat:
            Metric:
              Dimensions:
                - Name: RuleName
                  Value: !Select [1, !Split [/, !GetAtt DrainRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: schedule
          MetricStat:
            Metric:
              Dimensions:
                - Name: RuleName
                  Value: !Select [1, !Split [/, !GetAtt ScheduleRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
        - !If
          - FollowingPods
          - Id: pod
            MetricStat:
              Metric:
                Dimensions:
                  - {Name: EventBusName, Value: !Ref EventBus}
                  - Name: RuleName
                    Value: !Select [2, !Split [/, !GetAtt PodRule.Arn]]
                MetricName: FailedInvocations
                Namespace: AWS/Events
              Period: 60
              Stat: Sum
            ReturnData: false
          - !Ref AWS::NoValue
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 0
      TreatMissingData: notBreaching

  IngressFunctionErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: ServingIngresses
    Properties:
      AlarmDescription: A function keeps exiting, timing out or being throttled. See the dashboard and the logs
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      DatapointsToAlarm: 2
      EvaluationPeriods: 10
      Metrics:
        - {Id: failures, Expression: SUM(METRICS()), Label: Failed invocations}
        - Id: ingressChangedErrors
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref IngressChangedFunction}]
              MetricName: Errors
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
        - Id: ingressChangedThrottles
          MetricStat:
            Metric:
              Dimensions: [{Name: FunctionName, Value: !Ref IngressChangedFunction}]
              MetricName: Throttles
              Namespace: AWS/Lambda
            Period: 60
            Stat: Sum
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 0
      TreatMissingData: notBreaching

  OldestIngressMessageAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: ServingIngresses
    Properties:
      AlarmDescription: A function is not taking the messages on its queue. The dashboard says which
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanOrEqualToThreshold
      EvaluationPeriods: 3
      Metrics:
        - {Id: oldest, Expression: "MAX([ingressChanged])", Label: Seconds waited}
        - Id: ingressChanged
          Expression: IF(ingressChangedVisible > 0, ingressChangedAge, 0)
          ReturnData: false
        - Id: ingressChangedAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt IngressChangedQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: ingressChangedVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt IngressChangedQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 60
      TreatMissingData: notBreaching

  FailedIngressDeliveryAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: ServingIngresses
    Properties:
      AlarmDescription: EventBridge could not put an event on a queue, and dropped it. Check the queue's policy
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      DatapointsToAlarm: 1
      EvaluationPeriods: 15
      Metrics:
        - {Id: dropped, Expression: SUM(METRICS()), Label: Dropped events}
        - Id: ingressChanged
          MetricStat:
            Metric:
              Dimensions:
                - {Name: EventBusName, Value: !Ref EventBus}
                - Name: RuleName
                  Value: !Select [2, !Split [/, !GetAtt IngressChangedRule.Arn]]
              MetricName: FailedInvocations
              Namespace: AWS/Events
            Period: 60
            Stat: Sum
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 0
      TreatMissingData: notBreaching

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: elbow gave up on an event. Its logs say why; `elbow redrive` replays it
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      EvaluationPeriods: 1
      MetricName: ApproximateNumberOfMessagesVisible
      Namespace: AWS/SQS
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  StuckKeyAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A load balancer or the routes keep failing. `elbow status` says which
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      EvaluationPeriods: 1
      MetricName: StuckKeys
      Namespace: elbow
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  SilentRelayAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The relay is silent, so changes in the cluster are not reaching AWS
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      EvaluationPeriods: 1
      MetricName: RelaySilenceSeconds
      Namespace: elbow
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: !Ref RelaySilenceAlarmSeconds
      TreatMissingData: ignore

  HeldRemovalAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Most Services or Nodes vanished at once. If that is so, run `elbow approve`
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      EvaluationPeriods: 1
      MetricName: HeldRemovals
      Namespace: elbow
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  UnhealthyBalancerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A load balancer is gone, or has a listener with no healthy target. `elbow status` says which
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      EvaluationPeriods: 1
      MetricName: UnhealthyBalancers
      Namespace: elbow
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  RelayMismatchAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The relay's mode or class differs from the stack's. `elbow doctor` says how
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      EvaluationPeriods: 1
      MetricName: RelayMismatch
      Namespace: elbow
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Period: 60
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  OldestPodMessageAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: FollowingPods
    Properties:
      AlarmDescription: instance-launched is not taking the messages on the pods' queue
      AlarmActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanOrEqualToThreshold
      EvaluationPeriods: 3
      Metrics:
        - {Id: oldest, Expression: "MAX([pod])", Label: Seconds waited}
        - {Id: pod, Expression: "IF(podVisible > 0, podAge, 0)", ReturnData: false}
        - Id: podAge
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt PodQueue.QueueName}]
              MetricName: ApproximateAgeOfOldestMessage
              Namespace: AWS/SQS
            Period: 60
            Stat: Maximum
          ReturnData: false
        - Id: podVisible
          MetricStat:
            Metric:
              Dimensions: [{Name: QueueName, Value: !GetAtt PodQueue.QueueName}]
              MetricName: ApproximateNumberOfMessagesVisible
              Namespace: AWS/SQS
            Period: 60
            Stat: Minimum
          ReturnData: false
      OKActions: !If [Notifying, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      Threshold: 60
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub
        - |-
          {
            "widgets": [
              {
                "type": "alarm",
                "height": 3,
                "properties": {
                  "title": "Alarms",
                  "alarms": [
                    "${ContestedAlarm.Arn}",
                    "${MissingSweepAlarm.Arn}",
                    "${FunctionErrorsAlarm.Arn}",
                    "${OldestMessageAlarm.Arn}",
                    "${FailedDeliveryAlarm.Arn}"${ServingIngresses1}${ServingIngresses2}${ServingIngresses3},
                    "${DeadLettersAlarm.Arn}",
                    "${StuckKeyAlarm.Arn}",
                    "${SilentRelayAlarm.Arn}",
                    "${HeldRemovalAlarm.Arn}",
                    "${UnhealthyBalancerAlarm.Arn}",
                    "${RelayMismatchAlarm.Arn}"${FollowingPods4}
                  ]
                },
                "width": 24
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Calls to EC2 and ELB",
                  "metrics": [
                    ["elbow","Reads","Cluster","${ClusterName}"],
                    ["elbow","Writes","Cluster","${ClusterName}"],
                    ["elbow","Throttles","Cluster","${ClusterName}"]
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Sum"
                },
                "width": 8
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Events not carried out",
                  "metrics": [
                    ["elbow","Deferrals","Cluster","${ClusterName}"],
                    ["elbow","Refusals","Cluster","${ClusterName}"],
                    ["elbow","Failures","Cluster","${ClusterName}"],
                    ["elbow","Malformed","Cluster","${ClusterName}"]
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Sum"
                },
                "width": 8
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Needing attention",
                  "metrics": [
                    ["elbow","StuckKeys","Cluster","${ClusterName}"],
                    ["elbow","HeldRemovals","Cluster","${ClusterName}"],
                    ["elbow","UnhealthyBalancers","Cluster","${ClusterName}"],
                    ["elbow","Contested","Cluster","${ClusterName}"],
                    ["elbow","OutOfBounds","Cluster","${ClusterName}"],
                    ["elbow","RelayMismatch","Cluster","${ClusterName}"],
                    ["elbow","Orphans","Cluster","${ClusterName}"]
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Maximum"
                },
                "width": 8
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Seconds since the relay was heard",
                  "metrics": [["elbow","RelaySilenceSeconds","Cluster","${ClusterName}"]],
                  "region": "${AWS::Region}",
                  "stat": "Maximum"
                },
                "width": 8
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Oldest message, in seconds",
                  "metrics": [
                    ["AWS/SQS","ApproximateAgeOfOldestMessage","QueueName","${ServiceChangedQueue.QueueName}",{"label":"service-changed"}],
                    ["AWS/SQS","ApproximateAgeOfOldestMessage","QueueName","${IngressChangedQueue.QueueName}",{"label":"ingress-changed"}],
                    [
                      "AWS/SQS",
                      "ApproximateAgeOfOldestMessage",
                      "QueueName",
                      "${InstanceLaunchedQueue.QueueName}",
                      {"label":"instance-launched"}
                    ],
                    ["AWS/SQS","ApproximateAgeOfOldestMessage","QueueName","${RouteNeededQueue.QueueName}",{"label":"route-needed"}],
                    [
                      "AWS/SQS",
                      "ApproximateAgeOfOldestMessage",
                      "QueueName",
                      "${ApiLoadBalancerQueue.QueueName}",
                      {"label":"api-load-balancer"}
                    ],
                    ["AWS/SQS","ApproximateAgeOfOldestMessage","QueueName","${SweepQueue.QueueName}",{"label":"sweep"}]${FollowingPods5},
                    ["AWS/SQS","ApproximateAgeOfOldestMessage","QueueName","${StatusQueue.QueueName}",{"label":"status"}]
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Maximum"
                },
                "width": 8
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Crashes and timeouts",
                  "metrics": [
                    ["AWS/Lambda","Errors","FunctionName","${ServiceChangedFunction}",{"label":"service-changed"}],
                    ["AWS/Lambda","Errors","FunctionName","${IngressChangedFunction}",{"label":"ingress-changed"}],
                    ["AWS/Lambda","Errors","FunctionName","${InstanceLaunchedFunction}",{"label":"instance-launched"}],
                    ["AWS/Lambda","Errors","FunctionName","${RouteNeededFunction}",{"label":"route-needed"}],
                    ["AWS/Lambda","Errors","FunctionName","${ApiLoadBalancerFunction}",{"label":"api-load-balancer"}],
                    ["AWS/Lambda","Errors","FunctionName","${SweepFunction}",{"label":"sweep"}]
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Sum"
                },
                "width": 8
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Messages that no function has taken",
                  "metrics": [
                    [
                      "AWS/SQS",
                      "ApproximateNumberOfMessagesVisible",
                      "QueueName",
                      "${ServiceChangedQueue.QueueName}",
                      {"label":"service-changed"}
                    ],
                    [
                      "AWS/SQS",
                      "ApproximateNumberOfMessagesVisible",
                      "QueueName",
                      "${IngressChangedQueue.QueueName}",
                      {"label":"ingress-changed"}
                    ],
                    [
                      "AWS/SQS",
                      "ApproximateNumberOfMessagesVisible",
                      "QueueName",
                      "${InstanceLaunchedQueue.QueueName}",
                      {"label":"instance-launched"}
                    ],
                    ["AWS/SQS","ApproximateNumberOfMessagesVisible","QueueName","${RouteNeededQueue.QueueName}",{"label":"route-needed"}],
                    [
                      "AWS/SQS",
                      "ApproximateNumberOfMessagesVisible",
                      "QueueName",
                      "${ApiLoadBalancerQueue.QueueName}",
                      {"label":"api-load-balancer"}
                    ],
                    ["AWS/SQS","ApproximateNumberOfMessagesVisible","QueueName","${SweepQueue.QueueName}",{"label":"sweep"}]${FollowingPods6}
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Minimum"
                },
                "width": 12
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Invocations that Lambda throttled",
                  "metrics": [
                    ["AWS/Lambda","Throttles","FunctionName","${ServiceChangedFunction}",{"label":"service-changed"}],
                    ["AWS/Lambda","Throttles","FunctionName","${IngressChangedFunction}",{"label":"ingress-changed"}],
                    ["AWS/Lambda","Throttles","FunctionName","${InstanceLaunchedFunction}",{"label":"instance-launched"}],
                    ["AWS/Lambda","Throttles","FunctionName","${RouteNeededFunction}",{"label":"route-needed"}],
                    ["AWS/Lambda","Throttles","FunctionName","${ApiLoadBalancerFunction}",{"label":"api-load-balancer"}],
                    ["AWS/Lambda","Throttles","FunctionName","${SweepFunction}",{"label":"sweep"}]
                  ],
                  "region": "${AWS::Region}",
                  "stat": "Sum"
                },
                "width": 12
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {"annotations":{"alarms":["${MissingSweepAlarm.Arn}"]},"region":"${AWS::Region}","title":"Sweeps"},
                "width": 12
              },
              {
                "type": "metric",
                "height": 6,
                "properties": {
                  "title": "Events that EventBridge dropped",
                  "annotations": {"alarms":["${FailedDeliveryAlarm.Arn}"]},
                  "region": "${AWS::Region}"
                },
                "width": 12
              },
              {
                "type": "log",
                "height": 8,
                "properties": {
                  "title": "Latest writes",
                  "query": "SOURCE '${Logs}' | filter message = 'write' | fields @timestamp, name, cause, action | sort @timestamp desc | limit 100",
                  "region": "${AWS::Region}",
                  "view": "table"
                },
                "width": 24
              }
            ]
          }
        - FollowingPods4: !If [FollowingPods, !Sub ", \"${OldestPodMessageAlarm.Arn}\"", ""]
          FollowingPods5: !If
            - FollowingPods
            - !Sub ", [\"AWS/SQS\",\"ApproximateAgeOfOldestMessage\",\"QueueName\",\"${PodQueue.QueueName}\",{\"label\":\"pod\"}]"
            - ""
          FollowingPods6: !If
            - FollowingPods
            - !Sub ", [\"AWS/SQS\",\"ApproximateNumberOfMessagesVisible\",\"QueueName\",\"${PodQueue.QueueName}\",{\"label\":\"pod\"}]"
            - ""
          ServingIngresses1: !If [ServingIngresses, !Sub ", \"${IngressFunctionErrorsAlarm.Arn}\"", ""]
          ServingIngresses2: !If [ServingIngresses, !Sub ", \"${OldestIngressMessageAlarm.Arn}\"", ""]
          ServingIngresses3: !If [ServingIngresses, !Sub ", \"${FailedIngressDeliveryAlarm.Arn}\"", ""]
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}

Outputs:
  EventBusName: {Description: The relay's ELBOW_EVENT_BUS, Value: !Ref EventBus}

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
    Description: The policy for elbow check, plan, guardrails, doctor, status, history and orphans
    Value: !Ref CliReadPolicy

  CliWritePolicyArn:
    Description: The policy that the other elbow commands need as well
    Value: !Ref CliWritePolicy

  TableName: {Description: "Facts, leases and results", Value: !Ref Table}

  LogGroupName: {Description: The logs of every function, Value: !Ref Logs}

  DeadLetterQueueUrl:
    Description: Events that a function gave up on
    Value: !Ref DeadLetterQueue

  ServiceChangedQueueUrl:
    Description: Events for service-changed
    Value: !Ref ServiceChangedQueue

  IngressChangedQueueUrl:
    Description: Events for ingress-changed
    Value: !Ref IngressChangedQueue

  InstanceLaunchedQueueUrl:
    Description: Events for instance-launched
    Value: !Ref InstanceLaunchedQueue

  RouteNeededQueueUrl: {Description: Events for route-needed, Value: !Ref RouteNeededQueue}

  ApiLoadBalancerQueueUrl:
    Description: Events for api-load-balancer
    Value: !Ref ApiLoadBalancerQueue

  SweepQueueUrl: {Description: Events for sweep, Value: !Ref SweepQueue}

  PodQueueUrl:
    Description: Events for instance-launched
    Condition: FollowingPods
    Value: !Ref PodQueue
