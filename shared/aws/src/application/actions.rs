//! What a rule does with a request, to the SDK's types and back.

use aws_sdk_elasticloadbalancingv2::types::{self as sdk, ActionTypeEnum as Kind};
use elbow_core::base::ids::Arn;
use elbow_core::cloud::http::{Handling, Login, Redirect, Reply};

use crate::{int, number, text};

pub fn write(handling: &Handling<Arn>) -> Option<Vec<sdk::Action>> {
    let action = |kind| sdk::Action::builder().r#type(kind);
    let login = handling
        .login
        .as_ref()
        .map(|login| action(Kind::AuthenticateCognito).authenticate_cognito_config(cognito(login)));
    let reply = match &handling.reply {
        Reply::Forward {
            groups,
            sticky_seconds,
        } => {
            let share = |(group, weight): &(Arn, Option<u16>)| {
                sdk::TargetGroupTuple::builder()
                    .target_group_arn(group)
                    .set_weight(weight.map(Into::into))
                    .build()
            };
            let stickiness = sticky_seconds.map(|seconds| {
                sdk::TargetGroupStickinessConfig::builder()
                    .enabled(true)
                    .duration_seconds(int(seconds))
                    .build()
            });
            let config = sdk::ForwardActionConfig::builder()
                .set_target_groups(Some(groups.iter().map(share).collect()))
                .set_target_group_stickiness_config(stickiness);
            action(Kind::Forward).forward_config(config.build())
        }
        Reply::Redirect(to) => {
            let config = sdk::RedirectActionConfig::builder()
                .status_code(
                    if to.is_permanent {
                        "HTTP_301"
                    } else {
                        "HTTP_302"
                    }
                    .into(),
                )
                .set_protocol(
                    to.to_https
                        .map(|is_https| if is_https { "HTTPS" } else { "HTTP" }.into()),
                )
                .set_host(to.host.clone())
                .set_port(to.port.map(|port| port.to_string()))
                .set_path(to.path.clone())
                .set_query(to.query.clone());
            action(Kind::Redirect).redirect_config(config.build())
        }
        Reply::Fixed {
            status,
            content_type,
            body,
        } => {
            let config = sdk::FixedResponseActionConfig::builder()
                .status_code(status.to_string())
                .set_content_type(content_type.clone())
                .set_message_body(body.clone());
            action(Kind::FixedResponse).fixed_response_config(config.build())
        }
    };
    Some(
        login
            .into_iter()
            .chain([reply])
            .zip(1..)
            .map(|(action, order)| action.order(order).build())
            .collect(),
    )
}

fn cognito(login: &Login) -> sdk::AuthenticateCognitoActionConfig {
    sdk::AuthenticateCognitoActionConfig::builder()
        .user_pool_arn(&login.pool)
        .user_pool_client_id(&login.client)
        .user_pool_domain(&login.domain)
        .set_authentication_request_extra_params(
            Some(login.extra_parameters.clone().into_iter().collect())
                .filter(|_| !login.extra_parameters.is_empty()),
        )
        .on_unauthenticated_request(login.if_unauthenticated.as_str().into())
        .scope(&login.scope)
        .session_cookie_name(&login.cookie)
        .session_timeout(login.session_seconds.into())
        .build()
}

/// Nothing, if it has an action that elbow never asks for.
pub fn read(found: &[sdk::Action]) -> Option<Handling<Arn>> {
    let mut actions = Vec::from_iter(found);
    actions.sort_by_key(|action| action.order());
    let (login, last) = match actions.as_slice() {
        [last] => (None, last),
        [first, last] => (
            Some(read_login(first.authenticate_cognito_config()?).into()),
            last,
        ),
        _ => return None,
    };
    let reply = match last.r#type()? {
        Kind::Forward => read_forward(last),
        Kind::Redirect => Reply::Redirect(read_redirect(last.redirect_config()?)),
        Kind::FixedResponse => {
            let config = last.fixed_response_config()?;
            Reply::Fixed {
                status: config.status_code()?.parse().ok()?,
                content_type: config.content_type().map(Into::into),
                body: config.message_body().map(Into::into),
            }
        }
        _ => return None,
    };
    Some(Handling { login, reply })
}

fn read_login(config: &sdk::AuthenticateCognitoActionConfig) -> Login {
    Login {
        pool: text(config.user_pool_arn()),
        client: text(config.user_pool_client_id()),
        domain: text(config.user_pool_domain()),
        extra_parameters: config
            .authentication_request_extra_params()
            .cloned()
            .into_iter()
            .flatten()
            .collect(),
        if_unauthenticated: config
            .on_unauthenticated_request()
            .map_or("authenticate", |choice| choice.as_str())
            .into(),
        scope: text(config.scope()),
        cookie: text(config.session_cookie_name()),
        session_seconds: config
            .session_timeout()
            .and_then(|seconds| seconds.try_into().ok())
            .unwrap_or(0),
    }
}

fn read_forward(action: &sdk::Action) -> Reply<Arn> {
    let Some(config) = action
        .forward_config()
        .filter(|config| !config.target_groups().is_empty())
    else {
        return Reply::to(action.target_group_arn().unwrap_or_default().into());
    };
    let share = |share: &sdk::TargetGroupTuple| {
        (
            share.target_group_arn().unwrap_or_default().into(),
            share.weight().map(number),
        )
    };
    let stickiness = config
        .target_group_stickiness_config()
        .filter(|stickiness| stickiness.enabled() == Some(true));
    Reply::Forward {
        groups: config.target_groups().iter().map(share).collect(),
        sticky_seconds: stickiness.map(|stickiness| number(stickiness.duration_seconds())),
    }
}

fn read_redirect(config: &sdk::RedirectActionConfig) -> Redirect {
    Redirect {
        is_permanent: config.status_code() == Some(&sdk::RedirectActionStatusCodeEnum::Http301),
        to_https: config
            .protocol()
            .filter(|&protocol| protocol != "#{protocol}")
            .map(|protocol| protocol == "HTTPS"),
        host: config.host().map(Into::into),
        port: config.port().and_then(|port| port.parse().ok()),
        path: config.path().map(Into::into),
        query: config.query().map(Into::into),
    }
}
