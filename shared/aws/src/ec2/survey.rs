//! Finds a cluster in EC2 from its Nodes alone, before its name and its VPC are known.

use aws_config::SdkConfig;
use aws_sdk_ec2::{Client, types as sdk};
use elbow_core::cloud::ec2::Vpc;
use elbow_core::input::node::{self, Node};
use elbow_core::plan::setup::Machine;
use elbow_engine::world::Reply;

use super::read::{self, filter};
use crate::{Faulty, text};

/// EC2's limit for the values of one filter.
const MOST_VALUES: usize = 200;

/// The Nodes' instances, and the subnets and route tables of the first one's VPC.
pub async fn survey(config: &SdkConfig, nodes: &[Node]) -> Reply<(Vec<Machine>, Vpc)> {
    let (client, mut ids, mut names) = (Client::new(config), Vec::new(), Vec::new());
    for node in nodes {
        match node.machine() {
            node::Machine::Id(id) => ids.push(id.to_string()),
            node::Machine::PrivateDnsName(name) => names.push(name.to_owned()),
            node::Machine::NotEc2 => {}
        }
    }

    let (mut machines, mut vpc) = (Vec::new(), Vpc::default());
    // The same private name can be in several VPCs, so names are only the last resort.
    let (key, values) = if ids.is_empty() {
        ("private-dns-name", names)
    } else {
        ("instance-id", ids)
    };
    for some in values.chunks(MOST_VALUES) {
        let reply = client
            .describe_instances()
            .filters(filter(key, some))
            .send()
            .await
            .or_fault()?;
        let found = reply
            .reservations()
            .iter()
            .flat_map(sdk::Reservation::instances);
        machines.extend(found.filter(|found| found.vpc_id().is_some()).map(machine));
    }
    if let Some(Machine { vpc: id, .. }) = machines.first() {
        // EC2 gives all at once unless it is asked for pages.
        ((vpc.subnets, _), (vpc.route_tables, _)) = (
            read::subnets(&client, id, None).await?,
            read::route_tables(&client, id, None).await?,
        );
    }
    Ok((machines, vpc))
}

fn machine(found: &sdk::Instance) -> Machine {
    let profile = found
        .iam_instance_profile()
        .and_then(|profile| profile.arn()?.rsplit('/').next());
    Machine {
        instance: read::instance(found),
        vpc: text(found.vpc_id()),
        subnet: text(found.subnet_id()).as_str().into(),
        profile: profile.map(Into::into),
    }
}
