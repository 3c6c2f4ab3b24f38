//! `elbow helm-values`: the values that make the relay's chart agree with a deployed stack.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use elbow_core::base::message::Message;
use elbow_core::base::message::quoted;
use elbow_core::event::component::Component;
use elbow_core::plan::setup;
use serde_json::{Value, json};
use url::Url;

use crate::input::live::{Cluster, is_loopback};
use crate::screen::{Screen, aside, finding};
use crate::site::Site;

#[derive(Debug, Args)]
pub struct Options {
    /// The relay's image, as REPOSITORY, REPOSITORY:TAG or REPOSITORY@DIGEST [default: that of the relay which is installed]
    #[arg(long, env = "ELBOW_IMAGE", value_name = "IMAGE")]
    image: Option<String>,
    /// The API server as a node reaches it, such as https://api.internal.example.com [default: find it]
    #[arg(long, value_name = "URL")]
    api_server: Option<Url>,
    /// The kubeconfig context of the cluster
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

pub async fn run(site: &Site, options: Options, screen: &Screen) -> anyhow::Result<ExitCode> {
    let (bus, queue) = (
        site.variable("ELBOW_EVENT_BUS")?,
        site.variable("ELBOW_STATUS_QUEUE_URL")?,
    );
    let cluster = Cluster::connect(options.context).await?;
    let nodes = cluster.nodes().await?;
    site.check_cluster(&nodes).await?;
    site.undeployed
        .iter()
        .for_each(|message| aside(&finding(&Message::warning("", &message.text))));
    let reference = match options.image.filter(|image| !image.is_empty()) {
        Some(reference) => reference,
        None => cluster
            .relay_image()
            .await?
            .context("the relay's image is not known; set ELBOW_IMAGE, or pass --image")?,
    };
    let server = match options.api_server {
        Some(server) => server,
        None => cluster.address_for_nodes().await?,
    };
    let host = server
        .host_str()
        .filter(|_| server.scheme() == "https")
        .with_context(|| {
            format!("--api-server is {server}; write one such as https://api.internal.example.com")
        })?;
    if is_loopback(&server) {
        let text = format!(
            "only a node that runs the API server can reach it at {host}; for any other, pass --api-server"
        );
        aside(&finding(&Message::warning("", text)));
    }

    let uses_node_role = site
        .variable("ELBOW_ATTACH_RELAY_POLICY_TO")
        .is_ok_and(|roles| !roles.is_empty());
    let (selector, replicas) = setup::relay_placement(&nodes, uses_node_role);
    let settings = &site.settings;
    let values = json!({
        "image": image(&reference)?,
        "region": site.region(),
        "eventBusName": bus,
        "statusQueueUrl": queue,
        "mode": Component::of_stack(settings).mode,
        "loadBalancerClass": settings.load_balancer_class.clone().unwrap_or_default(),
        "externalServices": settings.external.enabled,
        "targetGroupBindings": settings.bindings,
        "ingresses": settings.ingresses,
        "apiServer": {"host": host.trim_matches(['[', ']']), "port": server.port_or_known_default()},
        "nodeSelector": selector,
        "replicas": replicas,
    });
    // JSON on one line is YAML too.
    screen.show(&values, || {
        values
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key}: {value}"))
            .collect()
    });
    Ok(ExitCode::SUCCESS)
}

/// A colon before the last slash is that of a registry's port.
fn image(reference: &str) -> anyhow::Result<Value> {
    let (name, digest) = reference.split_once('@').unwrap_or((reference, ""));
    let (repository, tag) = name
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((name, ""));
    let is_part = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-' | ':'))
    };
    anyhow::ensure!(
        repository.split('/').all(is_part),
        "the relay's image is {}; set ELBOW_IMAGE or --image to one such as registry.example.com/elbow-relay:1.0",
        quoted(reference)
    );
    Ok(json!({"repository": repository, "tag": tag, "digest": digest}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_a_tag() {
        assert_eq!(
            image("registry:5000/relay").unwrap(),
            json!({"repository": "registry:5000/relay", "tag": "", "digest": ""})
        );
        assert_eq!(
            image("registry:5000/relay:1@sha256:ab").unwrap(),
            json!({"repository": "registry:5000/relay", "tag": "1", "digest": "sha256:ab"})
        );
    }

    #[test]
    fn what_is_no_image_is_refused() {
        for reference in [
            "REGISTRY/elbow-relay:1",
            "https://r.example.com/relay",
            "/relay:",
        ] {
            assert!(image(reference).is_err(), "{reference}");
        }
    }
}
