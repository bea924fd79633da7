apiVersion: aadpodidentity.k8s.io/v1
kind: AzureIdentity
metadata: {name: reader}
spec: {type: 0, clientID: reader-id, tenantID: tenant}
---
apiVersion: aadpodidentity.k8s.io/v1
kind: AzureIdentityBinding
metadata: {name: reader}
spec: {azureIdentity: reader, selector: reports}
---
apiVersion: v1
kind: Secret
metadata:
  name: used
  labels: {resources.gardener.cloud/garbage-collectable-reference: "true"}
stringData: {password: swordfish}
---
apiVersion: v1
kind: Pod
metadata:
  name: report
  labels: {aadpodidbinding: reports}
  annotations: {apps.kruise.io/container-launch-priority: Ordered}
spec:
  nodeName: edge-1
  containers:
    - {name: first, image: app, envFrom: [{secretRef: {name: used}}, {configMapRef: {name: kube-root-ca.crt}}]}
    - {name: second, image: app}
---
apiVersion: v1
kind: Pod
metadata: {name: job}
spec:
  nodeName: edge-1
  restartPolicy: Never
  containers:
    - {name: main, image: app}
    - {name: sidecar, image: app, env: [{name: KRUISE_TERMINATE_SIDECAR_WHEN_JOB_EXIT, value: "true"}]}
---
# A priority that is not a number, for which the proxy writes an Event.
apiVersion: v1
kind: Pod
metadata: {name: muddled}
spec:
  nodeName: edge-1
  containers:
    - {name: first, image: app, env: [{name: KRUISE_CONTAINER_PRIORITY, value: high}]}
    - {name: second, image: app}
---
apiVersion: v1
kind: Secret
metadata:
  name: unused
  labels: {resources.gardener.cloud/garbage-collectable-reference: "true"}
---
apiVersion: v1
kind: LimitRange
metadata: {name: internal}
spec: {limits: []}
---
apiVersion: v1
kind: LimitRange
metadata: {name: public}
spec: {limits: []}
---
apiVersion: v1
kind: Event
metadata: {name: started}
involvedObject: {kind: Pod, namespace: default, name: report}
