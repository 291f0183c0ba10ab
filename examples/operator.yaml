# Two replicas of the example `operator`, with the rights that it needs. Install its CRD first:
#   operator --print-crd | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata: {name: widget-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: widget-system, name: widget-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widget-operator}
rules:
  - {apiGroups: [example.com], resources: [widgets], verbs: [list, watch, patch]}
  - {apiGroups: [example.com], resources: [widgets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch]}
  # RBAC has no right for metadata alone.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  # Clusters that check owner references want this of whoever sets one.
  - {apiGroups: [example.com], resources: [widgets/finalizers], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: widget-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-operator}
subjects: [{kind: ServiceAccount, namespace: widget-system, name: widget-operator}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: widget-system, name: leader-election}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: widget-system, name: leader-election}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: leader-election}
subjects: [{kind: ServiceAccount, namespace: widget-system, name: widget-operator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: widget-system, name: widget-operator}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: widget-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: widget-operator}
    spec:
      serviceAccountName: widget-operator
      containers:
        - name: operator
          # An image of your own, whose entry point is the example's binary.
          image: registry.example/widget-operator
          args: [--lease, widget-system/widget-operator]
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
