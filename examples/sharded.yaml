# Four readers, each of which holds a quarter of the pods. A pod's shard is its index in the StatefulSet.
apiVersion: v1
kind: Namespace
metadata: {name: pod-reader}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: pod-reader, name: pod-reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pod-reader}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pod-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pod-reader}
subjects: [{kind: ServiceAccount, namespace: pod-reader, name: pod-reader}]
---
apiVersion: v1
kind: Service
metadata: {namespace: pod-reader, name: pod-reader}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: pod-reader}
  ports: [{name: status, port: 8080}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: pod-reader, name: pod-reader}
spec:
  # Change this together with the 4 in `--shard`. Until every pod has restarted, some objects are in two shards or none.
  replicas: 4
  serviceName: pod-reader
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: pod-reader}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pod-reader}
    spec:
      serviceAccountName: pod-reader
      containers:
        - name: reader
          # An image of your own, whose entry point is the kubecache command.
          image: registry.example/kubecache
          args: [watch, pods, -A, "--shard=$(POD_INDEX)/4", --output=json, --listen=0.0.0.0:8080]
          env:
            # Kubernetes sets this label from 1.28 on.
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
