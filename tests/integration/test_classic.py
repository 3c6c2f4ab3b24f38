"""Classic load balancers, where the conformance scenarios have no recording to compare with."""

from harness import events
from harness.local_aws import read_back
from harness.story import Story, ingress

PROXY = "k8s-proxyprotocol-enabled"
PORTS = [
    {"name": name, "port": port, "nodePort": 30000 + port}
    for name, port in {"http": 80, "https": 443, "smtp": 25}.items()
]


def test_proxy_follows_the_listed_ports_and_leaves_other_policies_in_place(aws, story):
    def proxied(ports):
        return events.service("web", PORTS, {"proxy-protocol": ports} if ports else {})

    def backends(balancer):
        return {port: names for port, names in balancer["backend_policies"].items() if names}

    balancer = story.apply(web := proxied("80, https"))
    assert backends(balancer) == {"30080": [PROXY], "30443": [PROXY]}
    policy = {"type": "ProxyProtocolPolicyType", "ProxyProtocol": "true"}
    assert balancer["policies"] == {PROXY: policy}

    named = {"LoadBalancerName": events.balancer_name(web)}
    aws.elb.create_load_balancer_policy(
        **named, PolicyName="theirs", PolicyTypeName="BackendServerAuthenticationPolicyType"
    )
    aws.elb.set_load_balancer_policies_for_backend_server(
        **named, InstancePort=30443, PolicyNames=[PROXY, "theirs"]
    )
    assert backends(story.apply(proxied("smtp"))) == {"30025": [PROXY], "30443": ["theirs"]}
    assert set(aws.writes()) == {"elb:SetLoadBalancerPoliciesForBackendServer"}

    assert backends(story.apply(proxied(None))) == {"30443": ["theirs"]}


def test_a_certificate_changes_without_the_listener_going_down(aws, cluster, story):
    def tls(certificate):
        annotations = {
            "ssl-cert": cluster.resource(certificate),
            "ssl-negotiation-policy": "ELBSecurityPolicy-TLS-1-2-2017-01",
            "backend-protocol": "http",
        }
        return events.service("web", {443: 30443}, annotations)

    before = story.apply(tls("cert:old"))["listeners"]["443"]
    assert before == {
        "protocol": "HTTPS",
        "backend": "HTTP:30443",
        "certificate": "cert:old",
        "policies": ["k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01"],
    }

    assert story.apply(tls("cert:new"))["listeners"]["443"] == before | {"certificate": "cert:new"}
    assert aws.writes() == ["elb:SetLoadBalancerListenerSSLCertificate"]


def test_tags_change_and_go_and_those_of_others_stay(aws, cluster, story):
    story.apply(web := events.service("web", None, {"additional-resource-tags": "a=1,b=2"}))
    theirs = [{"Key": "billing", "Value": "theirs"}]
    [made] = aws.elb.describe_load_balancers()["LoadBalancerDescriptions"]
    aws.elb.add_tags(LoadBalancerNames=[events.balancer_name(web)], Tags=theirs)
    aws.ec2.create_tags(Resources=made["SecurityGroups"], Tags=theirs)

    balancer = story.apply(events.service("web", None, {"additional-resource-tags": "b=3,c="}))

    ownership = {cluster.cluster_tag: "owned", "KubernetesCluster": cluster.cluster}
    expected = ownership | {"b": "3", "c": "", "billing": "theirs"}
    assert balancer["tags"] == expected | {"kubernetes.io/service-name": "default/web"}
    assert read_back(cluster)["security_groups"]["sg:k8s-elb-web"]["tags"] == expected


def test_every_setting_arrives_in_place_and_goes_with_its_annotation(aws, cluster, story):
    plain = story.apply(events.service())
    annotations = {
        "access-log-enabled": "true",
        "access-log-s3-bucket-name": cluster.resource("bucket:logs"),
        "access-log-s3-bucket-prefix": "web",
        "access-log-emit-interval": "5",
        "connection-draining-enabled": "true",
        "connection-draining-timeout": "45",
        "connection-idle-timeout": "120",
        "cross-zone-load-balancing-enabled": "true",
        "extra-security-groups": cluster.resource("sg:vpn"),
        "healthcheck-protocol": "HTTP",
        "healthcheck-path": "/ready",
        "subnets": "public-a, public-b",
    }

    edited = story.apply(events.service("web", {80: 31080, 25: 30025}, annotations))

    assert edited == plain | {
        "attributes": {
            "access_log": {"bucket": "bucket:logs", "prefix": "web", "interval": 5},
            "cross_zone": True,
            "draining": 45,
            "idle_timeout": 120,
        },
        "health_check": plain["health_check"] | {"Target": "HTTP:31080/ready"},
        "listeners": {
            "80": {"protocol": "TCP", "backend": "TCP:31080"},
            "25": {"protocol": "TCP", "backend": "TCP:30025"},
        },
        "backend_policies": edited["backend_policies"],
        "security_groups": ["sg:k8s-elb-web", "sg:vpn"],
        "subnets": ["subnet:public-a", "subnet:public-b"],
    }
    assert story.apply(events.service()) | {"backend_policies": {}} == plain | {
        "backend_policies": {}
    }
    writes = [call.action for call in aws.history if call.service == "elb"]
    assert (writes.count("CreateLoadBalancer"), writes.count("DeleteLoadBalancer")) == (1, 0)


def test_source_ranges_of_both_families_open_and_close(cluster, story):
    story.apply(events.service(loadBalancerSourceRanges=["192.0.2.0/24", "2001:db8::/32"]))
    office = {"tcp 80-80 192.0.2.0/24", "icmp 3-4 192.0.2.0/24"}
    assert ingress(read_back(cluster), "sg:k8s-elb-web") == office | {
        "tcp 80-80 2001:db8::/32",
        "icmpv6 2-0 2001:db8::/32",
    }

    story.apply(events.service(loadBalancerSourceRanges=["192.0.2.0/24"]))
    assert ingress(read_back(cluster), "sg:k8s-elb-web") == office


def test_the_stacks_settings_reach_the_load_balancer(aws, cluster, deploy):
    stack = deploy(
        cluster,
        ElbSecurityGroup=cluster.resource("sg:edge"),
        DisableSecurityGroupIngress=True,
        LegacyClusterTag=False,
        HealthProbeMode="Shared",
        LoadBalancerClass="example.com/elbow",
    )
    story, groups = Story(aws, cluster, stack), read_back(cluster)["security_groups"]
    story.list_nodes("node-1")

    balancer = story.apply(events.service(loadBalancerClass="example.com/elbow"))

    assert balancer["security_groups"] == ["sg:edge"]
    assert balancer["health_check"]["Target"] == "HTTP:10256/healthz"
    assert "KubernetesCluster" not in balancer["tags"]
    assert read_back(cluster)["security_groups"] == groups
