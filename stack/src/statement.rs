//! Statements of IAM policies.
//!
//! Actions and resources are written as lists with spaces between them, and `elb:` is short for
//! `elasticloadbalancing:`.

use serde_json::{Value, json};

use crate::expression::{as_text, only_if};

pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/${ClusterName}";

#[derive(Clone, Debug, Default)]
pub struct Statement {
    sid: Option<String>,
    effect: &'static str,
    principal: Value,
    actions: Vec<Value>,
    resources: Vec<Value>,
    /// Each has an operator, a key and a value.
    tests: Vec<(&'static str, String, Value)>,
    condition: Option<&'static str>,
}

pub fn allow(sid: &str, actions: &str) -> Statement {
    let sid = Some(sid.to_owned()).filter(|sid| !sid.is_empty());
    Statement {
        sid,
        effect: "Allow",
        ..Statement::default()
    }
    .and_if(None, actions)
}

pub fn deny(sid: &str, actions: &str) -> Statement {
    Statement {
        effect: "Deny",
        ..allow(sid, actions)
    }
}

/// `elb:targetgroup/*` and `ec2:instance/*` are in the stack's region. Any other is left as it is.
pub fn full_arn(short: &str) -> String {
    match short.split_once(':') {
        Some(("elb", path)) => {
            "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:"
                .to_owned()
                + path
        }
        // It names no account, since a shared VPC belongs to another.
        Some(("ec2", path)) => "arn:${AWS::Partition}:ec2:${AWS::Region}:*:".to_owned() + path,
        _ => short.into(),
    }
}

impl Statement {
    /// Adds actions that only some stacks need.
    pub fn and_if(mut self, condition: Option<&str>, actions: &str) -> Self {
        let full =
            |action: &str| only_if(condition, action.replace("elb:", "elasticloadbalancing:"));
        self.actions.extend(actions.split_whitespace().map(full));
        self
    }

    pub fn on(self, resources: &str) -> Self {
        self.on_each(resources.split_whitespace().map(full_arn))
    }

    pub fn on_each(mut self, resources: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.resources.extend(resources.into_iter().map(Into::into));
        self
    }

    pub fn by(self, principal: Value) -> Self {
        Self { principal, ..self }
    }

    pub fn when(mut self, operator: &'static str, key: &str, value: impl Into<Value>) -> Self {
        self.tests.push((operator, key.into(), value.into()));
        self
    }

    pub fn when_equal(self, key: &str, value: impl Into<Value>) -> Self {
        self.when("StringEquals", key, value)
    }

    pub fn when_set(self, key: &str) -> Self {
        self.when("Null", key, "false")
    }

    pub fn unless_set(self, key: &str) -> Self {
        self.when("Null", key, "true")
    }

    pub fn in_the_vpc(self) -> Self {
        self.when("ArnLike", "ec2:Vpc", full_arn("ec2:vpc/${VpcId}"))
    }

    /// For resources that have the cluster's tag. That takes two statements, because old kops
    /// clusters have only `KubernetesCluster`, and IAM has no "or".
    pub fn if_tagged(self) -> [Self; 2] {
        let sid = self.sid.as_ref().map(|sid| format!("{sid}ByLegacyTag"));
        let legacy = Self {
            sid,
            ..self.clone()
        };
        [
            self.when_set(&format!("aws:ResourceTag/{CLUSTER_TAG}")),
            legacy.when_equal("aws:ResourceTag/KubernetesCluster", "${ClusterName}"),
        ]
    }

    /// Leaves the statement out of stacks for which this condition of the template does not hold.
    pub fn only_if(self, condition: Option<&'static str>) -> Self {
        Self { condition, ..self }
    }

    fn to_json(&self) -> Value {
        let one_or_all = |items: &[Value]| match items {
            [only] => only.clone(),
            all => all.into(),
        };
        let of_operator = |operator| {
            let tests = self.tests.iter().filter(|(own, ..)| *own == operator);
            let pairs = tests.map(|(_, key, value)| (key.clone(), value.clone()));
            (operator, Value::from_iter(pairs))
        };
        let operators = self.tests.iter().map(|(operator, ..)| *operator);
        let tests = (!self.tests.is_empty()).then(|| Value::from_iter(operators.map(of_operator)));
        let fields = [
            ("Sid", self.sid.clone().into()),
            ("Effect", self.effect.into()),
            ("Principal", self.principal.clone()),
            ("Action", one_or_all(&self.actions)),
            ("Resource", one_or_all(&self.resources)),
            ("Condition", tests.unwrap_or(Value::Null)),
        ];
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        only_if(self.condition, Value::from_iter(given))
    }
}

pub fn document(statements: &[Statement]) -> Value {
    let each = Value::from_iter(statements.iter().map(Statement::to_json));
    let document = json!({"Version": "2012-10-17", "Statement": each});
    let mut tests = statements.iter().flat_map(|statement| &statement.tests);
    if tests.any(|(_, key, _)| key.contains("${")) {
        return as_text(&document);
    }
    document
}
