//! The objects that stand for one of our pods.

use std::time::Duration;

use overbrainer_core::kit::{compact, quote};
use overbrainer_core::{Offer, PodName, PodRequest, Site, Size};
use serde_json::{Value, json};

use super::tag::{TAG, Tag};
use crate::catalog::{Disk, Order, ZONE};
use crate::objects::{Meta, OURS};
use crate::settings::Gang;

pub(crate) const CONTAINER: &str = "job";

/// The variable that holds the boot script.
pub(crate) const SCRIPT: &str = "OB_SCRIPT";

/// A claim's annotation with the pod that collects from it, as JSON.
pub(super) const COLLECTOR: &str = "overbrainer/collector";

const MOUNT: &str = "/workspace";

/// Long enough for the watchdog to end an evicted job that ignores SIGTERM, and record that.
const GRACE_SECONDS: u32 = 60;

/// What the engine leaves between a limit and the provider's timer, and a little more.
const MARGIN: Duration = Duration::from_secs(100);

pub(crate) fn site(name: &PodName) -> Site {
    Site {
        folder: format!("{MOUNT}/overbrainer/{name}"),
        scratch: "/dev/shm/.overbrainer".into(),
        cache: format!("{MOUNT}/overbrainer/cache"),
        script: include_str!("site.sh").into(),
    }
}

pub(crate) fn claim_spec(class: Option<&str>, size: Size) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": class,
        "resources": {"requests": {"storage": mebibytes(size)}},
    })
}

fn mebibytes(size: Size) -> String {
    format!("{}Mi", size.bytes().div_ceil(1 << 20))
}

/// Kubernetes would otherwise expand `$(NAME)`, and turn `$$` into `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// A value of `activeDeadlineSeconds`.
pub(super) fn seconds(time: Duration) -> u64 {
    (time.as_secs() + 1).min(i32::MAX as u64)
}

pub(super) struct Manifest<'a> {
    pub order: &'a Order,
    pub request: &'a PodRequest,
}

impl Manifest<'_> {
    /// The job's own claim, if it gets one.
    pub fn claim(&self) -> Option<Value> {
        let Disk::Claim { class, size } = &self.order.disk else { return None };
        let mut metadata = self.metadata();
        metadata["annotations"][COLLECTOR] = self.collector().to_string().into();
        Some(json!({"metadata": metadata, "spec": claim_spec(Some(class), *size)}))
    }

    pub fn pod(&self) -> Value {
        let Order { cpus, memory, gpu_resource, disk, settings, .. } = self.order;
        let mut pod = self.collector();
        let resources = &mut pod["spec"]["containers"][0]["resources"];
        let mut demand = |resource: &str, amount: String| {
            resources["requests"][resource] = amount.as_str().into();
            resources["limits"][resource] = amount.into();
        };
        cpus.inspect(|cpus| demand("cpu", cpus.to_string()));
        memory.inspect(|memory| demand("memory", mebibytes(*memory)));
        if let Some((resource, gpus)) = gpu_resource.as_ref().zip(self.request.offer.gpus()) {
            demand(resource, gpus.count.to_string());
            pod["spec"]["containers"][0]["env"] = self.env(true);
        }
        // No limit: to exceed one is to be evicted, with the results.
        if let Disk::Node(Some(size)) = disk {
            pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] =
                mebibytes(*size).into();
        }
        pod["spec"]["activeDeadlineSeconds"] = json!(self.deadline().map(seconds));

        let (group, count) = self.group();
        match settings.gang {
            Some(Gang::Volcano) => {
                pod["spec"]["schedulerName"] = "volcano".into();
                pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = group.into();
            }
            Some(Gang::Kueue) if count > 1 => {
                pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = group.into();
                let annotations = &mut pod["metadata"]["annotations"];
                annotations["kueue.x-k8s.io/pod-group-total-count"] = count.to_string().into();
                // Or the group would keep its quota, waiting for a pod to be replaced.
                annotations["kueue.x-k8s.io/retriable-in-group"] = "false".into();
            }
            _ => {}
        }
        pod
    }

    /// Volcano's group, if there is to be one. It goes when `pod` does.
    pub fn pod_group(&self, pod: &Meta) -> Option<Value> {
        let (settings, (group, count)) = (&self.order.settings, self.group());
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid});
        let group = json!({
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "PodGroup",
            "metadata": {"name": group, "labels": {OURS.0: OURS.1}, "ownerReferences": [owner]},
            "spec": {
                "minMember": count,
                "queue": settings.queue.as_deref().unwrap_or("default"),
                "priorityClassName": settings.priority_class.as_deref().unwrap_or_default(),
            },
        });
        (settings.gang == Some(Gang::Volcano)).then_some(group)
    }

    fn group(&self) -> (&str, u32) {
        let PodRequest { name, node, .. } = self.request;
        node.as_ref().map_or((name.as_str(), 1), |node| (&node.group, node.count))
    }

    /// A deadline cannot be raised, while a sweep hands its money to its pods bit by bit. So where
    /// money sets the backstop, the deadline is what all of the money would buy.
    fn deadline(&self) -> Option<Duration> {
        let (limits, price) = (self.order.limits, self.request.offer.total_price());
        // No sweep has groups, so their shares never grow.
        let bought = limits.cost.filter(|_| self.group().1 == 1).and_then(|cost| {
            cost.micros().saturating_mul(3600).checked_div(price.hourly().micros())
        });
        let furthest = (bought.map(Duration::from_secs))
            .map(|bought| bought.min(limits.time.unwrap_or(bought)).saturating_add(MARGIN));
        self.request.backstop.map(|backstop| backstop.max(furthest.unwrap_or_default()))
    }

    fn metadata(&self) -> Value {
        let (Order { settings, zones, spot, .. }, offer) = (self.order, &self.request.offer);
        let Offer { cpus, memory, price, storage_price, .. } = *offer;
        let tag = Tag {
            marker: self.request.marker.clone(),
            gpu_type: offer.gpu_type.clone(),
            gpus: offer.gpus().map_or(0, |gpus| gpus.count),
            zone: zones.first().filter(|_| zones.len() == 1).cloned(),
            spot: *spot,
            cpus,
            memory,
            price,
            storage_price,
        };
        let (mut labels, mut annotations) = (settings.labels.clone(), settings.annotations.clone());
        labels.insert(OURS.0.into(), OURS.1.into());
        annotations.insert(TAG.into(), json!(tag).to_string());
        json!({"name": self.request.name, "labels": labels, "annotations": annotations})
    }

    /// The pod as it is when resumed: no job runs then, so it needs no GPUs, and starts alone.
    fn collector(&self) -> Value {
        let Order { settings, image, disk, gpu_resource, .. } = self.order;
        let mut metadata = self.metadata();
        let unless_set = [
            // A pod that an autoscaler moves has lost its job.
            ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            ("karpenter.sh/do-not-disrupt", "true"),
        ];
        for (key, value) in
            unless_set.into_iter().filter(|(key, _)| !settings.annotations.contains_key(*key))
        {
            metadata["annotations"][key] = value.into();
        }
        if settings.gang == Some(Gang::Kueue) {
            metadata["labels"]["kueue.x-k8s.io/queue-name"] = json!(settings.queue);
        }
        let workspace = match disk {
            Disk::Node(_) => json!({"name": "workspace", "emptyDir": {}}),
            Disk::Claim { .. } => claimed(self.request.name.as_str()),
            Disk::Volume(name) => claimed(name),
        };
        let tolerations = (settings.tolerations.iter().chain(gpu_resource))
            .map(|key| json!({"key": key, "operator": "Exists"}));
        let pull_secrets = settings.image_pull_secrets.iter().map(|name| json!({"name": name}));
        let mut spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "serviceAccountName": settings.service_account,
            "automountServiceAccountToken": settings.service_account.is_some(),
            "enableServiceLinks": false,
            "priorityClassName": settings.priority_class,
            "runtimeClassName": settings.runtime_class,
            "imagePullSecrets": Vec::from_iter(pull_secrets),
            "nodeSelector": settings.node_selector,
            "affinity": self.affinity(),
            "tolerations": Vec::from_iter(tolerations),
            // The 64 MB that /dev/shm has otherwise are too little for data loaders and NCCL.
            "volumes": [workspace, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "command": ["/bin/sh", "-c", literal(&compact([include_str!("main.sh")]))],
                "env": self.env(false),
                "resources": self.least_resources(),
                "volumeMounts": [
                    {"name": "workspace", "mountPath": MOUNT},
                    {"name": "shm", "mountPath": "/dev/shm"},
                ],
            }],
        });
        if let Some(user) = settings.run_as_user {
            spec["securityContext"] = json!({
                "runAsNonRoot": true,
                "runAsUser": user,
                "runAsGroup": user,
                // It changes the group of every file, which the user's own volume must be spared.
                "fsGroup": (!matches!(disk, Disk::Volume(_))).then_some(user),
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            });
            spec["containers"][0]["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        }
        json!({"metadata": metadata, "spec": spec})
    }

    /// Enough not to be the first that is evicted. The limits stay, as a quota may insist on them.
    fn least_resources(&self) -> Value {
        let Order { cpus, memory, .. } = self.order;
        let least = Size::from_bytes(128 << 20).min(memory.unwrap_or(Size::from_gb(1)));
        let mut resources = json!({"requests": {"cpu": "50m", "memory": mebibytes(least)}});
        cpus.inspect(|cpus| resources["limits"]["cpu"] = cpus.to_string().into());
        memory.inspect(|memory| resources["limits"]["memory"] = mebibytes(*memory).into());
        resources
    }

    fn env(&self, has_gpus: bool) -> Value {
        // Within the script, or every exec, and so the job, would have them too.
        let exports = self
            .request
            .env
            .iter()
            .map(|(name, value)| format!("export {name}={}\n", quote(value)));
        let script = String::from_iter(exports) + &self.request.script;
        let mut env =
            vec![(SCRIPT, literal(&script)), ("HF_HOME", format!("{MOUNT}/.cache/huggingface"))];
        // CUDA images say `all`, which would hand the pod the GPUs of other people's pods.
        env.extend((!has_gpus).then(|| ("NVIDIA_VISIBLE_DEVICES", "void".into())));
        env.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    fn affinity(&self) -> Value {
        let Order { traits, zones, .. } = self.order;
        let mut terms = Vec::from_iter(traits.iter().map(|(key, value)| match value {
            Some(value) => json!({"key": key, "operator": "In", "values": [value]}),
            None => json!({"key": key, "operator": "DoesNotExist"}),
        }));
        if !zones.is_empty() {
            terms.push(json!({"key": ZONE, "operator": "In", "values": zones}));
        }
        terms.push(json!({"key": "kubernetes.io/os", "operator": "NotIn", "values": ["windows"]}));
        let selector = json!({"nodeSelectorTerms": [{"matchExpressions": terms}]});
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}})
    }
}

fn claimed(name: &str) -> Value {
    json!({"name": "workspace", "persistentVolumeClaim": {"claimName": name}})
}
