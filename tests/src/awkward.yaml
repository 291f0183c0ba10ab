# See awkward.rs. Each document is a list of objects.
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- {apiVersion: v1, kind: Namespace, metadata: {name: other}}
- {apiVersion: v1, kind: Namespace, metadata: {name: random}}
- {apiVersion: v1, kind: Namespace, metadata: {name: leaving, finalizers: [example.com/hold]}}
---
- apiVersion: v1
  kind: Pod
  metadata: {namespace: shop, name: web-10, labels: {app: web, app.kubernetes.io/name: shop}, annotations: {note: "<a> & b"}}
  spec:
    nodeName: node-9
    initContainers: [{name: proxy, image: proxy, restartPolicy: Always}]
    containers: [{name: web, image: "web:1", ports: [{containerPort: 80}, {containerPort: 443}], resources: {requests: {memory: 1Gi}}}]
  status:
    phase: Running
    podIP: 10.1.0.10
    conditions: [{type: Initialized, status: "True"}, {type: Ready, status: "False"}]
    initContainerStatuses:
      - name: proxy
        image: proxy
        imageID: ""
        ready: false
        restartCount: 9
        state: {waiting: {reason: CrashLoopBackOff}}
        lastState: {terminated: {exitCode: 1, finishedAt: "2020-01-01T00:00:00Z"}}
    containerStatuses: [{name: web, image: web, imageID: "", ready: true, restartCount: 0, state: {running: {}}}]
- apiVersion: v1
  kind: Pod
  metadata: {namespace: shop, name: web-9, labels: {app: web}}
  spec:
    nodeName: node-10
    containers: [{name: web, image: "web:2", resources: {requests: {memory: 900Mi}}}, {name: log, image: log}]
  status:
    phase: Running
    podIP: 10.1.0.9
    conditions: [{type: Ready, status: "True"}]
    containerStatuses:
      - {name: log, image: log, imageID: "", ready: true, restartCount: 10, state: {running: {}}}
      - {name: web, image: web, imageID: "", ready: true, restartCount: 0, state: {running: {}}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: gated}, spec: {schedulingGates: [{name: example.com/wait}], containers: [{name: a, image: a}]}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: other, name: db, labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
---
- apiVersion: apps/v1
  kind: Deployment
  metadata: {namespace: shop, name: web}
  spec: &workload
    selector:
      matchLabels: {app: web, app.part: a}
      matchExpressions:
        - {key: zone, operator: In, values: [b, a]}
        - {key: app, operator: Exists}
        - {key: canary, operator: DoesNotExist}
        - {key: tier, operator: NotIn, values: [db]}
    template:
      metadata: {labels: {app: web, app.part: a, zone: a}}
      spec: {nodeSelector: {disk: ssd, disk.size: large}, containers: [{name: web, image: "web:1"}, {name: log, image: log}]}
  status: {replicas: 3, updatedReplicas: 3, readyReplicas: 2, availableReplicas: 1}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {namespace: shop, name: idle}
  spec:
    replicas: 0
    selector: &selector {matchLabels: {app: idle}}
    template: &template {metadata: {labels: {app: idle}}, spec: {containers: [{name: a, image: a}]}}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: shop, name: web}, spec: *workload, status: {replicas: 3, readyReplicas: 2}}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: shop, name: idle}, spec: {replicas: 0, selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {namespace: shop, name: web}, spec: *workload, status: {replicas: 3, readyReplicas: 2}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: shop, name: idle}, spec: {selector: *selector, template: *template}}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {namespace: shop, name: web}
  spec: *workload
  status: {desiredNumberScheduled: 5, currentNumberScheduled: 4, numberReady: 3, updatedNumberScheduled: 2, numberAvailable: 1, numberMisscheduled: 0}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: shop, name: least}, spec: {minAvailable: 0}, status: {disruptionsAllowed: 2}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: shop, name: most}, spec: {maxUnavailable: 25%}}
---
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: new}, spec: {template: &once {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: queue}, spec: {parallelism: 3, template: *once}, status: {succeeded: 2, startTime: "2020-01-01T00:00:00Z"}}
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: single}, spec: {parallelism: 1, template: *once}}
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: leaving, finalizers: [example.com/hold]}, spec: {template: *once}}
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: paused}, spec: {suspend: true, template: *once}, status: {conditions: [{type: Suspended, status: "True"}]}}
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: failing}, spec: {template: *once}, status: {conditions: [&failing {type: FailureTarget, status: "True"}]}}
- {apiVersion: batch/v1, kind: Job, metadata: {namespace: shop, name: ending}, spec: {template: *once}, status: {conditions: [&met {type: SuccessCriteriaMet, status: "True"}]}}
- apiVersion: batch/v1
  kind: Job
  metadata: {namespace: shop, name: failed}
  spec: {template: *once}
  status: {startTime: "2020-01-01T00:00:00Z", conditions: [*failing, {type: Failed, status: "True"}]}
- apiVersion: batch/v1
  kind: Job
  metadata: {namespace: shop, name: done, finalizers: [example.com/hold]}
  spec: {completions: 2, template: *once}
  status: {succeeded: 2, startTime: "2020-01-01T00:00:00Z", completionTime: "2020-01-01T00:03:20Z", conditions: [*met, {type: Complete, status: "True"}]}
- {apiVersion: batch/v1, kind: CronJob, metadata: {namespace: shop, name: never}, spec: {schedule: "@daily", jobTemplate: {spec: {template: *once}}}}
- apiVersion: batch/v1
  kind: CronJob
  metadata: {namespace: shop, name: often}
  spec: {schedule: "*/5 * * * *", timeZone: Etc/UTC, suspend: true, jobTemplate: {spec: {template: *once}}}
  status: {lastScheduleTime: "2020-01-01T00:00:00Z", active: [{name: a}, {name: b}]}
---
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {namespace: shop, name: plain}, spec: {maxReplicas: 10, scaleTargetRef: &web {apiVersion: apps/v1, kind: Deployment, name: web}}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {namespace: shop, name: resources}
  spec:
    scaleTargetRef: *web
    minReplicas: 2
    maxReplicas: 3
    metrics:
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}
      - {type: ContainerResource, containerResource: {name: memory, container: web, target: &average {type: AverageValue, averageValue: 500m}}}
      - &pods {type: Pods, pods: {metric: &metric {name: m}, target: *average}}
  status:
    currentReplicas: 2
    desiredReplicas: 2
    currentMetrics:
      - {type: Resource, resource: {name: cpu, current: {averageUtilization: 40, averageValue: 1}}}
      - {type: ContainerResource, containerResource: {name: memory, container: web, current: {averageValue: 1Gi}}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {namespace: shop, name: outside}
  spec:
    scaleTargetRef: *web
    maxReplicas: 3
    metrics:
      - {type: External, external: {metric: *metric, target: *average}}
      - {type: Object, object: {describedObject: *web, metric: *metric, target: {type: Value, value: 2k}}}
  status:
    desiredReplicas: 2
    currentMetrics:
      - {type: External, external: {metric: *metric, current: {value: 7}}}
      - {type: Object, object: {describedObject: *web, metric: *metric, current: {value: 7}}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {namespace: shop, name: mismatched}
  spec: {scaleTargetRef: *web, maxReplicas: 3, metrics: [*pods, {type: External, external: {metric: *metric, target: {type: Value, value: 5}}}]}
  status:
    desiredReplicas: 2
    currentMetrics:
      - {type: Resource, resource: {name: cpu, current: {averageUtilization: 40}}}
      - {type: External, external: {metric: *metric, current: {averageValue: 7}}}
---
- {apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web}, spec: {selector: {app: web, a: b}, ports: [{name: a, port: 80}, {name: b, port: 53, protocol: UDP}]}}
- {apiVersion: v1, kind: Service, metadata: {namespace: shop, name: headless}, spec: {clusterIP: None}}
- {apiVersion: v1, kind: Service, metadata: {namespace: shop, name: node}, spec: {type: NodePort, externalIPs: [192.0.2.2, 192.0.2.1], ports: [{port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {namespace: shop, name: alias}, spec: {type: ExternalName, externalName: db.example.com}}
- {apiVersion: v1, kind: Service, metadata: {namespace: shop, name: pending}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
- apiVersion: v1
  kind: Service
  metadata: {namespace: shop, name: balanced}
  spec: {type: LoadBalancer, externalIPs: [192.0.2.1], ports: [{port: 80}]}
  status: &balanced {loadBalancer: {ingress: [{hostname: a-long-name.example.com}, {ip: 192.0.2.9}, {ip: 192.0.2.10}, {ip: 192.0.2.9}]}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: shop, name: any}, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: shop, name: three}, spec: {rules: [{}, {host: a.example}, {host: b.example}, {host: c.example}]}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {namespace: shop, name: many}
  spec: {ingressClassName: front, tls: [{hosts: [a.example]}], rules: [{}, {host: a.example}, {host: b.example}, {host: c.example}, {}]}
  status: *balanced
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: front, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}, spec: {controller: example.com/front}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: core}, spec: {controller: example.com/a, parameters: {kind: ConfigMap, name: p}}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: tuned}, spec: {controller: example.com/a, parameters: {apiGroup: example.com, kind: Tuning, name: p}}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: shop, name: all}, spec: {podSelector: {}}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: shop, name: some}, spec: {podSelector: {matchExpressions: [{key: a, operator: In, values: [b]}]}}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: shop, name: empty}, addressType: IPv6, endpoints: []}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {namespace: shop, name: full}
  addressType: IPv4
  ports: [{name: a, port: 80}, {name: b}, {}, {name: d, port: 1}]
  endpoints: [{addresses: [10.0.0.1, 10.0.0.2]}, {addresses: [10.0.0.3]}, {addresses: [10.0.0.4, 10.0.0.5]}]
---
- {apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: empty}}
- {apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: mixed}, data: {a.conf: "one\ntwo\n", b: é}, binaryData: {c: AAAA}}
- {apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: key}, type: kubernetes.io/basic-auth, stringData: {username: a, password: b}}
- {apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: empty}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: leaving, finalizers: [example.com/hold]}, spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: old, annotations: &old {volume.beta.kubernetes.io/storage-class: slow}}, spec: *claim}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: binding}, spec: {<<: *claim, volumeName: small}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {namespace: shop, name: bound}
  spec: {<<: *claim, volumeName: large, storageClassName: fast, volumeAttributesClassName: gold, volumeMode: Block}
  status: {phase: Bound, accessModes: [ReadWriteMany, ReadWriteOnce], capacity: {storage: 1024Mi}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: large}
  spec:
    capacity: {storage: 1Gi}
    accessModes: [ReadWriteMany, ReadOnlyMany]
    storageClassName: fast
    volumeAttributesClassName: gold
    claimRef: {namespace: shop, name: bound}
    csi: {driver: csi.example.com, volumeHandle: a}
  status: {phase: Failed, reason: Broken}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: small, annotations: *old, finalizers: [example.com/hold]}
  spec: {capacity: {storage: 900Mi}, accessModes: [ReadWriteOncePod], csi: {driver: csi.example.com, volumeHandle: b}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: slow}, provisioner: example.com/slow}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
  provisioner: example.com/fast
  reclaimPolicy: Retain
  volumeBindingMode: WaitForFirstConsumer
  allowVolumeExpansion: true
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: beta, annotations: {storageclass.beta.kubernetes.io/is-default-class: "true"}}, provisioner: example.com/beta}
---
- {apiVersion: v1, kind: Node, metadata: {name: bare}}
- {apiVersion: v1, kind: Node, metadata: {name: node-9, labels: {kubernetes.io/role: edge}}, spec: {unschedulable: true}, status: {conditions: [{type: Ready, status: Unknown}]}}
- apiVersion: v1
  kind: Node
  metadata: {name: node-10, labels: {node-role.kubernetes.io/worker: "", node-role.kubernetes.io/control-plane: "", kubernetes.io/role: worker}}
  status:
    conditions: [{type: DiskPressure, status: "True"}, {type: Ready, status: "True"}]
    addresses: [{type: Hostname, address: a}, {type: ExternalIP, address: 192.0.2.1}, {type: InternalIP, address: 10.0.0.1}, {type: InternalIP, address: 10.0.0.2}]
    nodeInfo: {kubeletVersion: v1.34.3, osImage: Some Linux 1, kernelVersion: "6.1", containerRuntimeVersion: "containerd://2", architecture: arm64}
- {apiVersion: v1, kind: Event, metadata: {namespace: shop, name: bare}, involvedObject: {namespace: shop, kind: Pod}}
- apiVersion: v1
  kind: Event
  metadata: {namespace: shop, name: old}
  involvedObject: &involved {namespace: shop, kind: ReplicaSet, name: web, fieldPath: "spec.containers{web}"}
  type: Warning
  reason: BackOff
  message: "  Größe: first line\nsecond line\n"
  source: {component: kubelet, host: node-9}
  count: 12
  firstTimestamp: "2019-01-01T00:00:00Z"
  lastTimestamp: "2023-01-01T00:00:00Z"
- &event {apiVersion: v1, kind: Event, metadata: {namespace: shop, name: new}, involvedObject: *involved, type: Normal, reason: Seen, action: Look, eventTime: "2020-01-01T00:00:00.500000Z", reportingComponent: example.com/a, reportingInstance: a-1}
- {<<: *event, metadata: {namespace: shop, name: series}, series: {count: 3, lastObservedTime: "2024-01-01T00:00:00.000000Z"}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: bare}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: robot}, secrets: [{name: key}]}
- {apiVersion: v1, kind: LimitRange, metadata: {namespace: other, name: limits}, spec: {limits: []}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {namespace: other, name: uncounted}, spec: {hard: {replicationcontrollers: 1}}}
- apiVersion: v1
  kind: ResourceQuota
  metadata: {namespace: other, name: counted}
  status: {hard: {requests.storage: 1Gi, services: 10, limits.ephemeral-storage: 2Gi, count/jobs.batch: 5}, used: {services: 3}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: shop, name: free}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: shop, name: held}, spec: {holderIdentity: web-9}}
- {apiVersion: v1, kind: Endpoints, metadata: {namespace: shop, name: web}, subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]}
---
# user-1 may only get single objects, and user-2 may list the Gadgets but not read their CRD.
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: shop, name: get}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: shop, name: list}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {namespace: shop, name: get}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: get}
  subjects: [{kind: User, name: user-1}, {kind: ServiceAccount, name: robot}, {kind: Group, name: a}, {kind: User, name: b}, {kind: ServiceAccount, namespace: other, name: c}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: shop, name: list}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: list}, subjects: [{kind: User, name: user-2}]}
---
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: gadgets.b.example.com}
  spec:
    group: b.example.com
    scope: Namespaced
    names: {kind: Gadget, plural: gadgets}
    versions: [&plain {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: gadgets.a.example.com}
  spec:
    group: a.example.com
    scope: Namespaced
    names: {kind: Gadget, plural: gadgets, shortNames: [gd], categories: [all, toys]}
    versions:
      - <<: *plain
        additionalPrinterColumns:
          - {name: Ready, type: string, jsonPath: '.spec.conditions[?(@.type == "Ready")].status'}
          - {name: Text, type: string, jsonPath: .spec.value}
          - {name: Whole, type: integer, jsonPath: .spec.value}
          - {name: Real, type: number, jsonPath: .spec.value}
          - {name: Flag, type: boolean, jsonPath: .spec.value}
          - {name: Since, type: date, jsonPath: .spec.value, priority: 1}
          - {name: First, type: string, jsonPath: '.spec.conditions[*].type', priority: 2}
          - {name: Some, type: string, jsonPath: '.spec.conditions[0:2].type'}
          - {name: Escaped, type: string, jsonPath: '.metadata.labels.a\.b/c'}
          - {name: Quoted, type: string, jsonPath: ".metadata.labels['a.b/c']"}
          - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
- {apiVersion: b.example.com/v1, kind: Gadget, metadata: {namespace: shop, name: plain}}
- &gadget {apiVersion: a.example.com/v1, kind: Gadget, metadata: {namespace: shop, name: bare}}
- {<<: *gadget, metadata: {namespace: shop, name: text, labels: {a.b/c: d}}, spec: {value: "a b", conditions: [{type: Seen, status: "False"}, {type: Ready, status: "True"}]}}
- {<<: *gadget, metadata: {namespace: shop, name: whole}, spec: {value: 20000000, conditions: [{type: Ready, status: "False"}]}}
- {<<: *gadget, metadata: {namespace: shop, name: real}, spec: {value: -1234567.5, conditions: [{type: 1}, {type: Ready, status: "True"}]}}
- {<<: *gadget, metadata: {namespace: shop, name: flag}, spec: {value: true, conditions: []}}
- {<<: *gadget, metadata: {namespace: shop, name: map}, spec: {value: {b: ["<", 1.5], a: null}, conditions: {}}}
- {<<: *gadget, metadata: {namespace: shop, name: "null"}, spec: {value: null}}
- {<<: *gadget, metadata: {namespace: shop, name: empty}, spec: {value: ""}}
- {<<: *gadget, metadata: {namespace: shop, name: past}, spec: {value: "2020-01-01T02:00:00.5+02:00"}}
- {<<: *gadget, metadata: {namespace: shop, name: future}, spec: {value: "2999-01-01T00:00:00Z"}}
