watchedResources:
  pods:
    apiVersion: v1
    resources: pods
    fieldSelector: status.phase=Running
    indexBy: [metadata.namespace, 'metadata.labels.app\.kubernetes\.io/name']
    debounceInterval: 500ms
  services:
    apiVersion: v1
    resources: services
