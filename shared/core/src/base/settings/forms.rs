//! The forms that a setting's value can take.
//!
//! Each has a parser, for the functions, and a pattern, with which CloudFormation refuses a
//! deployment that the functions could not start with. A test checks that the parser takes all that
//! the pattern does.

use ipnet::IpNet;

use crate::base::external::BackendGroupUse;
use crate::base::guardrails::{self, Patterns, PortRange};
use crate::base::ids::{GroupId, TableId, looks_like};
use crate::base::mode::Mode;
use crate::base::tags::LegacyTag;

pub trait Form {
    type Value: Default;
    const SYNTAX: Syntax;
    /// Completes "set it to" and "must be".
    const EXPECTED: &'static str;

    /// The text is trimmed, and is empty if the setting has no value.
    fn parse(text: &str) -> Option<Self::Value>;
}

/// What a value looks like. The texts are regular expressions for the whole of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    AnyText,
    OneOf(&'static [&'static str]),
    Text(&'static str),
    Number(&'static str),
    List(&'static str),
    /// A list of what is allowed. An empty value allows anything, and the word `none` nothing.
    AllowList(&'static str),
}

macro_rules! forms {
    ($($(#[$doc:meta])* $name:ident: $value:ty, $expected:literal, $syntax:expr, $parse:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name;

        impl Form for $name {
            type Value = $value;
            const SYNTAX: Syntax = $syntax;
            const EXPECTED: &'static str = $expected;

            fn parse(text: &str) -> Option<$value> {
                let parse: fn(&str) -> Option<$value> = $parse;
                parse(text)
            }
        }
    )*};
}

/// A `list` is a text in which no item is wrong. If it were written as a repeat of its item, Java's
/// matcher, which CloudFormation uses, would recurse for each and overflow its stack at about a hundred.
///
/// Parts that several patterns share. This is a macro because `concat!` takes only literals.
#[rustfmt::skip]
macro_rules! pattern {
    (name) => { "[A-Za-z0-9][A-Za-z0-9._-]{0,99}" };
    (port) => { "(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])" };
    (service) => { "([a-z0-9*-]+/[a-z0-9.*-]+|[*])" };
    (services) => { concat!("none|", pattern!(list " *", pattern!(service), " *")) };
    (list $($item:expr),+) => { concat!("(?!(|.*,)(?!", $($item),+, "(,|$))).+") };
    (ipv4) => { "((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])([.](?=[0-9])|(?=/))){4}" };
    (group) => { "[0-9a-fA-F]{1,4}" };
    // Eight groups, or "::" with fewer. Either may end as an IPv4 address does.
    (ipv6) => { concat!(
        "((", pattern!(group), ":){6}(", pattern!(group), ":", pattern!(group), "|", pattern!(ipv4), ")",
        "|(?!:*(", pattern!(group), ":+){6}(", pattern!(group), ":+[0-9a-fA-F]|[0-9]+[.]))",
        "(", pattern!(group), "(:", pattern!(group), ")*)?::",
        "((", pattern!(group), ":)*(", pattern!(group), "|", pattern!(ipv4), "))?)",
    ) };
    (cidr) => { concat!(
        "(", pattern!(ipv4), "/([012]?[0-9]|3[0-2])|", pattern!(ipv6), "/(0?[0-9]{1,2}|1[01][0-9]|12[0-8]))",
    ) };
    // Two ports. The second has more digits than the first. Or it has as many, and is either the same
    // or has the higher digit after the beginning that they share.
    (ports) => { concat!(
        "(?=(?:", pattern!(port), "(?:-(?=.)|$)){2}$)(?:.-.{2,}|.{2}-.{3,}|.{3}-.{4,}|.{4}-.{5}",
        r"|(?=(?:.-.|.{2}-.{2}|.{3}-.{3}|.{4}-.{4}|.{5}-.{5})$)([0-9]*)(?:-\1",
        r"|0.*-\1[1-9].*|1.*-\1[2-9].*|2.*-\1[3-9].*|3.*-\1[4-9].*|4.*-\1[5-9].*",
        r"|5.*-\1[6-9].*|6.*-\1[7-9].*|7.*-\1[89].*|8.*-\1[9].*))",
    ) };
}

forms! {
    Flag: bool, "true or false", Syntax::OneOf(&["true", "false"]),
        |text| text.to_ascii_lowercase().parse().ok();
    AnyText: Option<String>, "any text", Syntax::AnyText,
        |text| optional(text, |text| Some(text.into()));
    Count: usize, "a whole number above 0", Syntax::Number(r"\+?0*([1-9]|1[0-8])[0-9]{0,18}"),
        |text| text.parse().ok().filter(|&count| count > 0);
    Limit: Option<usize>, "a whole number, or empty", Syntax::Number("[0-9]{0,9}"),
        |text| optional(text, |text| text.parse().ok());
    HalfAMinute: u64, "a whole number from 0 to 30", Syntax::Number(r"\+?0*([12]?[0-9]|30)"),
        |text| text.parse().ok().filter(|&seconds| seconds <= 30);
    TwoHours: u64, "a whole number from 0 to 7200",
        Syntax::Number(r"\+?0*([0-9]{1,3}|[1-6][0-9]{3}|7[01][0-9]{2}|7200)"),
        |text| text.parse().ok().filter(|&seconds| seconds <= 7200);
    Port: u16, "a whole number from 1 to 65535", Syntax::Number(concat!(r"\+?0*", pattern!(port))),
        |text| text.parse().ok().filter(|&port| port > 0);
    Ports: Option<PortRange>, "any, or a range such as 30000-32767",
        Syntax::Text(concat!("(?:any|", pattern!(ports), ")?")),
        |text| unless_any(text, |text| text.parse().ok());
    Path: String, "a path that starts with /", Syntax::Text("/.*"),
        |text| text.starts_with('/').then(|| text.into());

    ClusterName: String, "the NAME in the tag kubernetes.io/cluster/NAME", Syntax::Text(pattern!(name)),
        cluster_name;
    OtherClusterName: Option<String>, "the AWS Load Balancer Controller's --cluster-name",
        Syntax::Text(concat!("(", pattern!(name), ")?")),
        |text| optional(text, cluster_name);
    Vpc: String, "the id of the cluster's VPC", Syntax::Text("vpc-[0-9a-f]{1,64}"),
        |text| id("vpc-", text);
    Group: Option<GroupId>, "a security group id", Syntax::Text("(sg-[0-9a-f]{1,64})?"),
        |text| optional(text, |text| id("sg-", text));
    RouteTables: Vec<TableId>, "route table ids, separated by commas without spaces",
        Syntax::List("(rtb-[0-9a-f]{1,64}(,rtb-[0-9a-f]{1,64})*)?"),
        |text| guardrails::list(text, |item| id("rtb-", item));
    /// Empty means the same as `none`, because a stack may have that value stored.
    PodRanges: Vec<IpNet>, "none, or CIDRs other than /0, separated by commas",
        Syntax::List(concat!("none|(", pattern!(list "(?![^,]*/0+(,|$))", pattern!(cidr)), ")?")),
        |text| guardrails::list(&text.to_ascii_lowercase(), pod_range);

    AllowedRanges: Option<Vec<IpNet>>, "any, none, or CIDRs separated by commas",
        Syntax::AllowList(concat!("any|none|(", pattern!(list " *", pattern!(cidr), " *"), ")?")),
        |text| unless_any(text, guardrails::ranges);
    AllowedResources: Option<Patterns>, "any, none, or ids, ARNs and bucket names separated by commas",
        Syntax::AllowList(concat!("(any|none|(?!(.*[, ])?(any|none)([, ]|$))", pattern!(list " *[A-Za-z0-9_.:/*+=@-]+ *"), ")?")),
        |text| unless_any(text, Patterns::of_resources);
    AllowedServices: Option<Patterns>, "none, or a list of namespace/name in which * is a wildcard",
        Syntax::AllowList(pattern!(services)),
        |text| if text == "*" { Some(None) } else { Patterns::of_services(text).map(Some) };
    Services: Patterns, "none, or a list of namespace/name in which * is a wildcard",
        Syntax::List(concat!("(", pattern!(services), ")?")),
        Patterns::of_services;

    Modes: Mode, "enforce or observe", Syntax::OneOf(&["enforce", "observe"]),
        |text| text.parse().ok();
    TagUses: LegacyTag, "auto, true or false", Syntax::OneOf(&["auto", "true", "false"]),
        |text| text.parse().ok();
    GroupUses: BackendGroupUse, "external, all or none", Syntax::OneOf(&["external", "all", "none"]),
        |text| text.parse().ok();
    /// Its value says whether the probe is shared.
    ProbeModes: bool, "ServiceNodePort or Shared", Syntax::OneOf(&["ServiceNodePort", "Shared"]),
        |text| match text.to_ascii_lowercase().as_str() {
            "servicenodeport" => Some(false),
            "shared" => Some(true),
            _ => None,
        };
}

/// Empty text is valid, and means that there is no value.
fn optional<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    match text {
        "" => Some(None),
        _ => parse(text).map(Some),
    }
}

/// A guardrail limits nothing if it is empty or `any`.
fn unless_any<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    optional(if text == "any" { "" } else { text }, parse)
}

fn id<T: for<'a> From<&'a str>>(prefix: &str, text: &str) -> Option<T> {
    looks_like(prefix, text).then(|| text.into())
}

fn cluster_name(text: &str) -> Option<String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    ((1..=100).contains(&text.len()) && text.chars().all(is_legal)).then(|| text.into())
}

fn pod_range(text: &str) -> Option<IpNet> {
    let range = text.parse::<IpNet>().ok()?;
    (range.prefix_len() > 0).then(|| range.trunc())
}
