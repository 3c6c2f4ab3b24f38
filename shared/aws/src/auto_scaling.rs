//! Auto Scaling: lifecycle hooks, and the target groups that its groups hold.

use aws_sdk_autoscaling::Client;
use elbow_core::base::ids::Arn;
use elbow_core::cloud::hook::Hook;
use elbow_engine::world::{Created, Page, Reply, Token};

use crate::fault::send;
use crate::{Faulty, text};

pub async fn attached_target_groups(client: &Client, token: Token) -> Page<(Arn, String)> {
    let request = client
        .describe_auto_scaling_groups()
        .include_instances(false)
        .max_records(100);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let held = page.auto_scaling_groups().iter().flat_map(|group| {
        let arns = group.target_group_arns().iter();
        arns.map(|arn| (arn.as_str().into(), text(group.auto_scaling_group_name())))
    });
    Ok((held.collect(), page.next_token))
}

pub async fn complete_hook(client: &Client, hook: &Hook) -> Reply<Created> {
    let request = client
        .complete_lifecycle_action()
        .auto_scaling_group_name(&hook.group)
        .lifecycle_hook_name(&hook.name)
        .lifecycle_action_token(&hook.token)
        .instance_id(&hook.instance)
        .lifecycle_action_result("CONTINUE");
    send!(request)
}
