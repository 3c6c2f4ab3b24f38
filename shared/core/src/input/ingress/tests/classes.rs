//! Which Ingresses a class claims, and what its parameters impose.

use super::*;

#[test]
fn a_class_is_only_for_the_namespaces_that_its_parameters_select() {
    let params =
        json!({"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": "public"});
    let metadata = json!({"name": "public", "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}});
    let catalog: Catalog = from_value(json!({
        "classes": [{"metadata": metadata, "spec": {"controller": "ingress.k8s.aws/alb", "parameters": params}}],
        "params": [{"metadata": metadata, "spec": {"group": {"name": "edge"}, "namespaceSelector": {"matchLabels": {"edge": "yes"}}}}],
    }))
    .unwrap();
    let mut web = ingress("a", "shop.io/", &[]);
    assert!(matches!(
        catalog.claim(&web, &BTreeMap::new()),
        Claim::Unclear(_)
    ));

    if let Claim::Ours(params) = catalog.claim(&web, &[("edge".into(), "yes".into())].into()) {
        web.params = *params;
    }
    assert_eq!(web.stack(), Ok(StackId::Shared("edge".into())));
}

#[test]
fn a_default_class_that_goes_takes_no_rules_with_it() {
    let (mut web, catalog) = (ingress("a", "shop.io/", &[]), Catalog::default());
    assert!(matches!(
        catalog.claim(&web, &BTreeMap::new()),
        Claim::Elsewhere
    ));
    web.metadata
        .finalizers
        .push("ingress.k8s.aws/resources".into());
    assert!(matches!(
        catalog.claim(&web, &BTreeMap::new()),
        Claim::Unclear(_)
    ));
}

/// It has one class, the default, whose parameters make every load balancer internal.
fn catalog(name: &str, controller: &str) -> Catalog {
    let params = json!({"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": name});
    let metadata = json!({"name": name, "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}});
    from_value(json!({
        "classes": [{"metadata": metadata, "spec": {"controller": controller, "parameters": params}}],
        "params": [{"metadata": metadata, "spec": {"scheme": "internal"}}],
    }))
    .unwrap()
}

#[test]
fn the_old_class_annotation_is_no_way_round_the_parameters() {
    let mut web = ingress("a", "shop.io/", &[("scheme", "internet-facing")]);
    web.metadata
        .annotations
        .insert(class::OLD_CLASS_KEY.into(), "alb".into());
    web.spec.ingress_class_name = Some("alb".into());
    let joined = web.joined(
        &catalog("alb", "ingress.k8s.aws/alb"),
        &BTreeMap::new(),
        |_| None,
    );
    assert_eq!(
        joined.member().unwrap().0.options.scheme,
        Some(crate::cloud::elb::Scheme::Internal)
    );
}

#[test]
fn a_served_ingress_is_not_given_up_for_a_class_that_nobody_has_written_in_it() {
    let other_default = catalog("nginx", "k8s.io/ingress-nginx");
    for old_class in [None, Some("alb-internal")] {
        let mut web = ingress("a", "shop.io/", &[]);
        web.metadata
            .annotations
            .extend(old_class.map(|name| (class::OLD_CLASS_KEY.into(), name.into())));
        assert!(matches!(
            other_default.claim(&web, &BTreeMap::new()),
            Claim::Elsewhere
        ));
        web.metadata
            .finalizers
            .push("group.ingress.k8s.aws/shop".into());
        assert!(matches!(
            other_default.claim(&web, &BTreeMap::new()),
            Claim::Unclear(_)
        ));
    }
}
