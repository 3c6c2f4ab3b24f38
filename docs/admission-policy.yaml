# Refuses at `kubectl apply` what the guardrails PublicServices, AllowedSourceRanges and
# NodePortRange would refuse later. See guardrails.md. A second policy, at the end, confines what
# the relay may write to Pods.
apiVersion: v1
kind: ConfigMap
metadata:
  name: elbow-guardrails
  namespace: kube-system
# Give these the values of the stack's parameters. One that is left out has the stack's default.
data:
  PublicServices: "*"
  AllowedSourceRanges: any
  NodePortRange: any
  LoadBalancerClass: ""
  ElbSecurityGroup: ""
  HealthProbeMode: ServiceNodePort
  SharedHealthProbePort: "10256"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: elbow-guardrails
spec:
  failurePolicy: Fail
  paramKind: { apiVersion: v1, kind: ConfigMap }
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services] }
  # A finalizer or a label can always be changed, even if the parameters cannot be read.
  matchConditions:
    - name: wants-a-load-balancer
      expression: object.spec.type == 'LoadBalancer' && !has(object.metadata.deletionTimestamp)
    - name: new-or-edited
      expression: >-
        oldObject == null || object.spec != oldObject.spec ||
        object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
  variables:
    - name: prefix
      expression: "'service.beta.kubernetes.io/aws-load-balancer-'"
    - name: publicServices
      expression: params.?data.?PublicServices.orValue('*').replace(' ', '')
    - name: allowedRanges
      expression: params.?data.?AllowedSourceRanges.orValue('').replace(' ', '')
    - name: portRange
      expression: params.?data.?NodePortRange.orValue('').replace(' ', '')
    - name: class
      expression: string(params.?data.?LoadBalancerClass.orValue(''))
    - name: probePorts
      expression: >-
        params.?data.?HealthProbeMode.orValue('') == 'Shared'
        ? [10256, int(params.data.?SharedHealthProbePort.orValue('10256'))] : [10256]

    # Each of the next variables is a list: first for the Service as it would be, and then, if it
    # was elbow's already, as it was. It is empty for a Service of another controller.
    - name: versions
      expression: >-
        [[object], oldObject == null ? [] : [oldObject]].map(each, each.filter(s,
          s.spec.type == 'LoadBalancer' &&
          s.spec.?loadBalancerClass.orValue('') in ['', variables.class] &&
          !(s.metadata.?annotations[?(variables.prefix + 'type')].orValue('').trim().lowerAscii()
            in ['external', 'nlb-ip'])))
    - name: services
      expression: "variables.versions[0].size() == 0 ? [] : variables.versions[0] + variables.versions[1]"
    - name: annotations
      expression: variables.services.map(s, s.metadata.?annotations.orValue({}))
    - name: public
      expression: >-
        variables.annotations.map(a,
          a[?(variables.prefix + 'scheme')].orValue('').trim().lowerAscii() != 'internal' &&
          a[?(variables.prefix + 'internal')].orValue('').trim().lowerAscii() in ['', 'false', 'f', '0'])
    - name: namedRanges
      expression: >-
        variables.services.map(s,
          (s.spec.?loadBalancerSourceRanges.orValue([]).size() > 0
            ? s.spec.loadBalancerSourceRanges
            : s.metadata.?annotations[?'service.beta.kubernetes.io/load-balancer-source-ranges']
              .orValue('').split(',')
          ).map(range, range.trim()).filter(range, isCIDR(range)))
    - name: indexes
      expression: "[0, 1].filter(i, i < variables.services.size())"
    # The rules of a given group decide who connects, and only elbow judges those groups.
    - name: givenGroups
      expression: >-
        variables.annotations.map(a,
          a[?(variables.prefix + 'security-groups')].orValue('').trim() != '' ||
          params.?data.?ElbSecurityGroup.orValue('') != '' &&
          a[?(variables.prefix + 'type')].orValue('').trim().lowerAscii() != 'nlb')
    # With no ranges, prefix lists or given groups, everyone may connect.
    - name: clients
      expression: >-
        variables.indexes.map(i,
          variables.namedRanges[i].size() > 0 || variables.givenGroups[i] ||
          variables.annotations[i][?(variables.prefix + 'security-group-prefix-lists')].orValue('').trim() != ''
          ? variables.namedRanges[i]
          : variables.annotations[i][?(variables.prefix + 'ip-address-type')].orValue('').trim().lowerAscii() == 'dualstack'
          ? ['0.0.0.0/0', '::/0'] : ['0.0.0.0/0'])
    - name: checkedPorts
      expression: >-
        variables.services.map(s,
          [s.metadata.?annotations[?(variables.prefix + 'healthcheck-port')].orValue('').trim()]
            .filter(text, text.matches('^[0-9]{1,5}$')).map(text, int(text))
            .filter(number, !s.spec.ports.exists(p, p.port == number)) +
          [int(s.spec.?healthCheckNodePort.orValue(0))])
    - name: nodePorts
      expression: >-
        variables.indexes.map(i,
          (variables.services[i].spec.ports.map(p, int(p.?nodePort.orValue(0))) +
            variables.checkedPorts[i].filter(port, !(port in variables.probePorts))
          ).filter(port, port != 0))

    # A Service that is out of bounds already may take an edit that does not widen it.
    - name: isEdit
      expression: variables.services.size() == 2
    - name: noNewListener
      expression: >-
        variables.isEdit && object.spec.ports.all(p, oldObject.spec.ports.exists(old, old.port == p.port))
    - name: newClients
      expression: >-
        variables.clients[0].filter(range,
          !variables.isEdit || !variables.clients[1].exists(old, cidr(old).containsCIDR(range)))
    - name: clientsOutside
      expression: >-
        variables.clients[0].filter(range, variables.allowedRanges == 'none' ||
          !variables.allowedRanges.split(',').exists(allowed, cidr(allowed).containsCIDR(range)))
    - name: portsOutside
      expression: >-
        variables.nodePorts[0].filter(port,
          port < int(variables.portRange.split('-')[0]) || port > int(variables.portRange.split('-')[1]))
  validations:
    - expression: >-
        variables.services.size() == 0 || !variables.public[0] ||
        variables.publicServices.split(',').exists(pattern,
          (request.namespace + '/' + object.metadata.name).matches('^' + pattern.replace('*', '.*') + '$')) ||
        variables.noNewListener && variables.public[1] && variables.newClients.size() == 0
      messageExpression: >-
        'PublicServices is ' + variables.publicServices + ', so ' + request.namespace + '/' +
        object.metadata.name + ' may not be internet-facing'
      reason: Forbidden
    - expression: >-
        variables.services.size() == 0 || variables.allowedRanges in ['', 'any'] ||
        !variables.public[0] || variables.clientsOutside.size() == 0 ||
        variables.noNewListener && variables.public[1] &&
        !variables.clientsOutside.exists(range, range in variables.newClients)
      messageExpression: >-
        'AllowedSourceRanges is ' + variables.allowedRanges + ', which does not hold ' +
        variables.clientsOutside.join(', ')
      reason: Forbidden
    - expression: >-
        variables.services.size() == 0 || variables.portRange in ['', 'any'] ||
        variables.portsOutside.size() == 0 ||
        variables.isEdit && variables.newClients.size() == 0 &&
        variables.portsOutside.all(port, port in variables.nodePorts[1])
      messageExpression: >-
        'NodePortRange is ' + variables.portRange + ', which does not hold ' +
        variables.portsOutside.map(port, string(port)).join(', ')
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: elbow-guardrails
spec:
  policyName: elbow-guardrails
  validationActions: [Deny]
  # Deny would stop every write to a Service while the ConfigMap is missing. elbow still refuses.
  paramRef: { name: elbow-guardrails, namespace: kube-system, parameterNotFoundAction: Allow }
---
# RBAC can grant only all of pods/status, which includes a Pod's addresses and labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: elbow-relay-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status] }
  # The chart's service account, whose name may be cut short. Change this if the relay has another.
  matchConditions:
    - name: by-the-relay
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*elbow-rel')
  # Each variable is a list: first for the Pod as it would be, and then as it was.
  variables:
    - name: pods
      expression: "[dyn(object), dyn(oldObject)]"
    - name: otherConditions
      expression: >-
        variables.pods.map(pod, pod.status.?conditions.orValue([]).filter(c,
          c.type != 'elbow/target-health' && !c.type.startsWith('target-health.elbv2.k8s.aws/')))
  validations:
    - expression: >-
        variables.otherConditions[0].all(c, c in variables.otherConditions[1]) &&
        variables.otherConditions[1].all(c, c in variables.otherConditions[0]) &&
        ['metadata', 'status'].all(part, variables.pods.all(pod, pod[part].all(field,
          field in ['conditions', 'managedFields', 'resourceVersion'] ||
          variables.pods[0][part][?field] == variables.pods[1][part][?field])))
      message: elbow's relay may change only the target-health conditions of a Pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: elbow-relay-pods
spec:
  policyName: elbow-relay-pods
  validationActions: [Deny]
