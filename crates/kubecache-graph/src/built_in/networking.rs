//! The relations of kinds that select pods, and of kinds that refer to Services.

use kubecache_store::Resource;

use super::{each, json_referrer, kinds, referrer};
use crate::{
    label_selector::{of_label_selector, of_map},
    referrer::{Pointer, Reference, Referrer},
};

const NETWORKING: &str = "networking.k8s.io/v1";

pub(super) fn referrers() -> Vec<Referrer> {
    let service = kinds::core("Service", "services");
    let selects = |relation| [Pointer::by_selector(relation, kinds::pod())];
    let budget = Resource::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    let policy = Resource::namespaced(NETWORKING, "NetworkPolicy", "networkpolicies");
    vec![
        json_referrer(service.clone(), selects("service-selector"), |service, found| {
            // Kubernetes ignores the selector of such a Service.
            if service["spec"]["type"] != "ExternalName" {
                found.selector(0, of_map(&service["spec"]["selector"])?);
            }
            Ok(())
        }),
        json_referrer(budget, selects("budget-selector"), |budget, found| {
            found.selector(0, of_label_selector(&budget["spec"]["selector"])?);
            Ok(())
        }),
        json_referrer(policy, selects("policy-selector"), |policy, found| {
            // Unlike a PodDisruptionBudget, a NetworkPolicy without a selector applies to every pod in its
            // namespace.
            found.selector(0, Some(of_label_selector(&policy["spec"]["podSelector"])?.unwrap_or_default()));
            Ok(())
        }),
        endpoint_slice(service.clone()),
        ingress(service),
    ]
}

fn endpoint_slice(service: Resource) -> Referrer {
    let slice = Resource::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
    referrer(slice, [Pointer::by_name("service", service)], |slice| {
        let name = slice.labels().get("kubernetes.io/service-name");
        Ok(name.and_then(|name| Reference::named(0, None, name)).into_iter().collect())
    })
}

fn ingress(service: Resource) -> Referrer {
    const SERVICE: usize = 0;
    const SECRET: usize = 1;
    const CLASS: usize = 2;
    let pointers = [
        Pointer::by_name("service", service),
        Pointer::by_name("secret", kinds::secret()),
        Pointer::by_name(
            "ingress-class",
            Resource::cluster_scoped(NETWORKING, "IngressClass", "ingressclasses"),
        ),
    ];
    json_referrer(Resource::namespaced(NETWORKING, "Ingress", "ingresses"), pointers, |ingress, found| {
        let spec = &ingress["spec"];
        let paths = each(&spec["rules"]).flat_map(|rule| each(&rule["http"]["paths"]));
        for backend in paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]) {
            found.name(SERVICE, &backend["service"]["name"]);
        }
        for tls in each(&spec["tls"]) {
            found.name(SECRET, &tls["secretName"]);
        }
        found.name(CLASS, &spec["ingressClassName"]);
        Ok(())
    })
}
