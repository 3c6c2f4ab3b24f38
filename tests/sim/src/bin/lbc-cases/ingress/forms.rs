//! elbow's model, in the form that the cases have.

use elbow_core::cloud::http::{Conditions, Handling, Login, Part, Reply};
use elbow_core::model::application::{Application, Backend, Destination, StackId, Version};
use serde_json::{Value, json};

/// Without the keys that have no value.
fn tidy(mut object: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    object
}

pub fn drop_what_is_not_compared(expected: &mut Value) {
    expected.as_object_mut().unwrap().remove("outcome");
    if let Some(Value::Object(balancer)) = expected.get_mut("loadBalancer") {
        balancer.remove("subnets");
    }
}

pub fn conditions(conditions: &Conditions) -> Value {
    let each = conditions.0.iter().map(|condition| {
        let values = condition.patterns.iter().map(|pattern| match condition.part {
            Part::Query => tidy(json!({"key": pattern.key, "value": pattern.text})),
            _ => pattern.text.clone().into(),
        });
        let (field, key, header) = match &condition.part {
            Part::Host => ("host-header", "hostHeaderConfig", None),
            Part::Path => ("path-pattern", "pathPatternConfig", None),
            Part::Method => ("http-request-method", "httpRequestMethodConfig", None),
            Part::Source => ("source-ip", "sourceIPConfig", None),
            Part::Header(name) => ("http-header", "httpHeaderConfig", Some(name)),
            Part::Query => ("query-string", "queryStringConfig", None),
        };
        json!({"field": field, key: tidy(json!({"values": Value::from_iter(values), "httpHeaderName": header}))})
    });
    each.collect()
}

fn port(written: &str) -> Value {
    written.parse::<u16>().map_or(written.into(), Into::into)
}

/// As an annotation has it.
pub fn by_service(destination: &Destination) -> Value {
    match destination {
        Destination::Own(key) => {
            json!({"serviceName": key.service, "servicePort": port(&key.port)})
        }
        Destination::Lent(arn) if arn.contains("arn") => json!({"targetGroupARN": arn}),
        Destination::Lent(name) => json!({"targetGroupName": name}),
    }
}

pub fn by_group(destination: &Destination) -> Value {
    match destination {
        Destination::Own(key) => json!({"targetGroup": key.to_string()}),
        lent => by_service(lent),
    }
}

pub fn action(handling: &Handling<Destination>, name: fn(&Destination) -> Value) -> Value {
    match &handling.reply {
        Reply::Forward {
            groups,
            sticky_seconds,
        } => {
            let share = |(destination, weight): &(_, Option<u16>)| {
                let mut share = name(destination);
                share["weight"] = json!(weight);
                tidy(share)
            };
            let stickiness =
                sticky_seconds.map(|seconds| json!({"enabled": true, "durationSeconds": seconds}));
            json!({"type": "forward", "forwardConfig": tidy(json!({"targetGroups": Value::from_iter(groups.iter().map(share)), "targetGroupStickinessConfig": stickiness}))})
        }
        Reply::Redirect(to) => {
            let config = json!({
                "statusCode": if to.is_permanent { "HTTP_301" } else { "HTTP_302" },
                "protocol": to.to_https.map(|is_https| if is_https { "HTTPS" } else { "HTTP" }),
                "port": to.port.map(|port| port.to_string()),
                "host": to.host,
                "path": to.path,
                "query": to.query,
            });
            json!({"type": "redirect", "redirectConfig": tidy(config)})
        }
        Reply::Fixed {
            status,
            content_type,
            body,
        } => {
            json!({"type": "fixed-response", "fixedResponseConfig": tidy(json!({"statusCode": status.to_string(), "contentType": content_type, "messageBody": body}))})
        }
    }
}

pub fn login(login: &Login) -> Value {
    json!({
        "type": "cognito",
        "cognito": {"userPoolARN": login.pool, "userPoolClientID": login.client, "userPoolDomain": login.domain},
        "onUnauthenticatedRequest": login.if_unauthenticated,
        "scope": login.scope,
        "sessionCookieName": login.cookie,
        "sessionTimeout": login.session_seconds,
    })
}

pub fn matcher(backend: &Backend) -> Value {
    let key = if backend.version == Version::Grpc {
        "grpcCode"
    } else {
        "httpCode"
    };
    json!({key: backend.health_check.success_codes})
}

pub fn stack(id: &StackId, spec: &Application, input: &Value) -> Value {
    let cluster = input["clusterName"].as_str().unwrap();
    let shared = input["backendSecurityGroup"]
        .as_str()
        .filter(|_| spec.options.opens_targets());
    let own = spec
        .options
        .security_groups
        .clone()
        .unwrap_or(vec!["managed".into()]);
    let source = spec
        .options
        .opens_targets()
        .then_some(shared.unwrap_or("managed"));

    let rules = spec.listeners.iter().flat_map(|(port, listener)| {
        spec.clients_of(listener)
            .into_iter()
            .map(move |client| json!({"protocol": "tcp", "port": port, "from": client.to_string()}))
    });
    let listeners = spec.listeners.iter().map(|(port, listener)| {
        let rules = (1..).zip(&listener.rules).map(|(priority, rule)| {
            json!({"resourceTag": format!("{port}:{priority}"), "priority": priority, "actions": [action(&rule.handling, by_group)], "conditions": conditions(&rule.conditions)})
        });
        let tls = listener.tls.as_ref();
        tidy(json!({
            "port": port,
            "protocol": if tls.is_some() { "HTTPS" } else { "HTTP" },
            "certificates": tls.map(|tls| &tls.certificates),
            "sslPolicy": tls.map(|tls| tls.policy()),
            "defaultActions": [action(&listener.default.1, by_group)],
            "rules": Value::from_iter(rules),
        }))
    });
    let groups = spec.backends.iter().map(|backend| {
        (
            backend.key.to_string(),
            target_group(
                id.target_group_name(cluster, backend),
                backend,
                source,
                input,
            ),
        )
    });

    json!({
        "group": id.to_string(),
        "loadBalancer": {
            "name": id.balancer_name(cluster, spec),
            "type": "application",
            "scheme": spec.scheme().as_str(),
            "ipAddressType": spec.options.address_type.unwrap_or("ipv4"),
            "securityGroups": Vec::from_iter(own.iter().map(String::as_str).chain(shared)),
        },
        "managedSecurityGroup": spec.options.security_groups.is_none().then(|| {
            json!({"name": id.security_group_name(cluster), "description": "[k8s] Managed SecurityGroup for LoadBalancer", "rules": Value::from_iter(rules)})
        }),
        "listeners": Value::from_iter(listeners),
        "targetGroups": Value::from_iter(groups),
        "wafv2WebAcl": spec.options.web_acl,
    })
}

fn target_group(name: String, backend: &Backend, source: Option<&str>, input: &Value) -> Value {
    let (check, key) = (&backend.health_check, &backend.key);
    // The pods' own number is not known here, so the cases give its name.
    let own_port = backend.port.map_or(
        input["services"][0]["spec"]["ports"][0]["targetPort"].clone(),
        Into::into,
    );
    let ports = [own_port].into_iter().chain(check.port.map(Into::into));
    let rules = ports.filter_map(|port| {
        Some(json!({"from": [source?], "ports": [{"port": port, "protocol": "TCP"}]}))
    });
    json!({
        "name": name,
        "targetType": backend.kind.target_type(),
        "ipAddressType": if backend.kind.is_v6 { "ipv6" } else { "ipv4" },
        "port": backend.group_port(),
        "protocol": backend.protocol.as_str(),
        "protocolVersion": backend.version.as_str(),
        "healthCheck": {
            "port": check.port.map_or("traffic-port".into(), Value::from),
            "protocol": check.probe.protocol(),
            "path": check.probe.path(),
            "matcher": matcher(backend),
            "intervalSeconds": check.interval,
            "timeoutSeconds": check.timeout,
            "healthyThresholdCount": check.healthy,
            "unhealthyThresholdCount": check.unhealthy,
        },
        "service": {"namespace": key.source.namespace, "name": key.service, "port": port(&key.port)},
        "backendRules": Value::from_iter(rules),
    })
}
