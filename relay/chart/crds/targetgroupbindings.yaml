# The kind is the AWS Load Balancer Controller's, so that manifests serve both. Helm leaves an
# installed definition alone, and never upgrades or removes this one.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: targetgroupbindings.elbv2.k8s.aws
spec:
  group: elbv2.k8s.aws
  scope: Namespaced
  names:
    kind: TargetGroupBinding
    listKind: TargetGroupBindingList
    plural: targetgroupbindings
    singular: targetgroupbinding
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Service, type: string, jsonPath: .spec.serviceRef.name}
        - {name: Port, type: string, jsonPath: .spec.serviceRef.port}
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="LoadBalancerApplied")].status
        - name: Healthy
          type: string
          jsonPath: .status.conditions[?(@.type=="LoadBalancerHealthy")].status
        - {name: Group-Name, type: string, priority: 1, jsonPath: .spec.targetGroupName}
        - {name: Group-ARN, type: string, priority: 1, jsonPath: .spec.targetGroupARN}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Keeps a Service's pods or nodes in a target group that was made elsewhere. The group
            needs the tag elbow/cluster/CLUSTER, with this namespace in its value.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [serviceRef]
              x-kubernetes-validations:
                - message: it names no target group; set targetGroupARN or targetGroupName
                  rule: >-
                    (has(self.targetGroupARN) && self.targetGroupARN != '') ||
                    (has(self.targetGroupName) && self.targetGroupName != '')
                - message: targetGroupARN cannot change; make a new binding, and delete this one
                  rule: >-
                    (has(self.targetGroupARN) ? self.targetGroupARN : '') ==
                    (has(oldSelf.targetGroupARN) ? oldSelf.targetGroupARN : '')
                - message: targetGroupName cannot change; make a new binding, and delete this one
                  rule: >-
                    (has(self.targetGroupName) ? self.targetGroupName : '') ==
                    (has(oldSelf.targetGroupName) ? oldSelf.targetGroupName : '')
              properties:
                targetGroupARN:
                  description: The target group. It wins over targetGroupName, and cannot change.
                  type: string
                  maxLength: 1024
                targetGroupName:
                  description: >-
                    The target group, which is followed if it is made again under this name. It
                    cannot change.
                  type: string
                  maxLength: 32
                serviceRef:
                  description: A Service of any type, in this namespace. Nodes need a node port.
                  type: object
                  required: [name, port]
                  properties:
                    name: {type: string, minLength: 1}
                    port:
                      description: The number or the name of one of its ports.
                      x-kubernetes-int-or-string: true
                targetType:
                  description: Nodes (instance) or pods (ip). If set, it must be the group's.
                  type: string
                  enum: [instance, ip]
                ipAddressType:
                  description: If set, it must be the group's.
                  type: string
                  enum: [ipv4, ipv6]
                targetGroupProtocol:
                  description: If set, it must be the group's.
                  type: string
                vpcID:
                  description: If set, it must be the group's.
                  type: string
                nodeSelector:
                  description: Narrows the Nodes of an instance group by their labels.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            items: {type: string}
                networking:
                  description: >-
                    Rules for the targets' security groups, on their own ports and their health
                    check's. Without it, none is written.
                  type: object
                  properties:
                    ingress:
                      description: Each entry admits each of its sources to each of its ports.
                      type: array
                      items:
                        type: object
                        required: [from, ports]
                        properties:
                          from:
                            type: array
                            items:
                              description: Either a security group or a range.
                              type: object
                              properties:
                                securityGroup:
                                  type: object
                                  required: [groupID]
                                  properties:
                                    groupID: {type: string}
                                ipBlock:
                                  description: Inside the VPC, or the stack's AllowedSourceRanges.
                                  type: object
                                  required: [cidr]
                                  properties:
                                    cidr: {type: string}
                          ports:
                            type: array
                            items:
                              type: object
                              properties:
                                protocol:
                                  description: TCP if left out.
                                  type: string
                                  enum: [TCP, UDP]
                                port:
                                  description: >-
                                    A number. A name, or none, stands for the targets' port and
                                    their health check's.
                                  x-kubernetes-int-or-string: true
                multiClusterTargetGroup:
                  description: Has no effect, because elbow removes only the cluster's own targets.
                  type: boolean
                iamRoleArnToAssume:
                  description: elbow assumes no role, and refuses a binding that sets this.
                  type: string
                assumeRoleExternalId:
                  description: Has no effect, because elbow assumes no role.
                  type: string
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
