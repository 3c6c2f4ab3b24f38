//! Fills in the parts of a spec that refer to what AWS has.

use std::borrow::Cow;

use super::Context;
use crate::base::ids::GroupId;
use crate::base::message::{Message, quoted};
use crate::model::balancer::{LoadBalancer, SpecField};

/// Fills in the scheme, if that is the live one's, and the groups that are named by a tag.
pub(super) fn resolve<'a>(
    context: Context<'_>,
    spec: &'a LoadBalancer,
) -> Result<Cow<'a, LoadBalancer>, Vec<Message>> {
    let mut resolved = Cow::Borrowed(spec);
    if spec.keeps_scheme
        && context.memory.naming.follows(spec.convention)
        && let Some(found) = context.found()
    {
        resolved.to_mut().scheme = found.scheme();
    }
    for name in &spec.firewall.named {
        let refusal = |text| vec![Message::error(spec.field(SpecField::Groups), text)];
        let id = group(context, name).map_err(refusal)?;
        resolved.to_mut().firewall.given.push(id);
    }
    Ok(resolved)
}

fn group(context: Context<'_>, name: &str) -> Result<GroupId, String> {
    if name.starts_with("sg-") {
        return Ok(name.into());
    }
    let groups = context.vpc.groups.values();
    let named: Vec<_> = groups
        .filter(|group| group.tags.get("Name").is_some_and(|tag| tag == name))
        .collect();
    match named.as_slice() {
        [only] => Ok(only.id.clone()),
        others => Err(format!(
            "{} security groups in {} have the Name tag {}; use the id of one",
            others.len(),
            context.settings.vpc,
            quoted(name)
        )),
    }
}
