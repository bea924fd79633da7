# The test writes each status through the status subresource, and deletes the
# objects that have a finalizer, which leaves them terminating.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: bare}}
- apiVersion: v1
  kind: Node
  metadata:
    name: ready
    labels: {node-role.kubernetes.io/edge: "", node-role.kubernetes.io/agent: "", kubernetes.io/role: edge}
  status:
    conditions: [{type: MemoryPressure, status: "False"}, {type: Ready, status: "True"}]
    addresses:
    - {type: Hostname, address: ready}
    - {type: InternalIP, address: 192.0.2.10}
    - {type: InternalIP, address: 192.0.2.11}
    - {type: ExternalIP, address: 198.51.100.1}
    nodeInfo: {kubeletVersion: v1.34.3, osImage: Debian, kernelVersion: "6.1", containerRuntimeVersion: "containerd://2.0"}
- apiVersion: v1
  kind: Node
  metadata: {name: cordoned, labels: {kubernetes.io/role: spare}}
  spec: {unschedulable: true}
  status: {conditions: [{type: Ready, status: Unknown}]}
- {apiVersion: v1, kind: Namespace, metadata: {name: going, finalizers: [example.com/hold]}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: mixed}, data: {a: b}, binaryData: {c: ZA==}}
- {apiVersion: v1, kind: Secret, metadata: {name: empty}}
- {apiVersion: v1, kind: Secret, metadata: {name: login}, type: kubernetes.io/basic-auth, stringData: {username: a, password: b}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, secrets: [{name: login}]}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: free}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: runsc}
- {apiVersion: v1, kind: LimitRange, metadata: {name: no-printer}, spec: {limits: []}}

- apiVersion: v1
  kind: Pod
  metadata: {name: gated}
  spec: {schedulingGates: [{name: example.com/wait}], containers: &containers [{name: a, image: "one:1"}, {name: b, image: two}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: nominated}
  spec: {containers: *containers}
  status: {nominatedNodeName: ready}
- apiVersion: v1
  kind: Pod
  metadata: {name: wide}
  spec: {nodeName: ready, containers: *containers, readinessGates: [{conditionType: example.com/a}, {conditionType: example.com/b}]}
  status:
    phase: Running
    podIP: 10.0.0.1
    podIPs: [{ip: 10.0.0.1}, {ip: "fd00::1"}]
    conditions: [{type: example.com/a, status: "True"}, {type: example.com/b, status: "False"}]
- apiVersion: v1
  kind: Pod
  metadata: {name: terminating, finalizers: [example.com/hold]}
  spec: {nodeName: ready, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata: {name: lost, finalizers: [example.com/hold]}
  spec: {nodeName: ready, containers: *containers}
  status: {reason: NodeLost}
- apiVersion: v1
  kind: Pod
  metadata: {name: evicted, finalizers: [example.com/hold]}
  spec: {nodeName: ready, containers: *containers}
  status: {phase: Failed, reason: Evicted}

- {apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, selector: {b: c, a: b}}}
- {apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.com}}
- apiVersion: v1
  kind: Service
  metadata: {name: node-port}
  spec: {type: NodePort, externalIPs: [198.51.100.2, 198.51.100.1], ports: [{name: a, port: 80}, {name: b, port: 53, protocol: UDP}]}
- {apiVersion: v1, kind: Service, metadata: {name: pending}, spec: {type: LoadBalancer, ports: [{port: 80}]}}
- apiVersion: v1
  kind: Service
  metadata: {name: balanced}
  spec: {type: LoadBalancer, externalIPs: [198.51.100.1], ports: [{port: 80}]}
  status: {loadBalancer: {ingress: [{hostname: a-long-name.example.com}, {ip: 203.0.113.9}, {ip: 203.0.113.1}]}}
- {apiVersion: v1, kind: Endpoints, metadata: {name: empty}}
- {apiVersion: v1, kind: Endpoints, metadata: {name: unready}, subsets: [{notReadyAddresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]}
- {apiVersion: v1, kind: Endpoints, metadata: {name: portless}, subsets: [{addresses: [{ip: 10.0.0.1}, {ip: 10.0.0.2}]}]}
- apiVersion: v1
  kind: Endpoints
  metadata: {name: many}
  subsets: [{addresses: [{ip: 10.0.0.1}, {ip: "fd00::1"}], ports: [{name: a, port: 80}, {name: b, port: 81}, {name: c, port: 82}]}]
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: empty}, addressType: IPv6}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: many}
  addressType: IPv4
  ports: [{name: a, port: 80}, {name: b}, {}, {name: d, port: 83}]
  endpoints: [{addresses: [10.0.0.1, 10.0.0.2]}, {addresses: [10.0.0.3], conditions: {ready: false}}, {addresses: [10.0.0.4]}]
- {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: dual}, spec: {cidrs: [10.97.0.0/24, "fd01::/112"]}}

- apiVersion: v1
  kind: Event
  metadata: {name: old-style}
  involvedObject: {kind: Pod, namespace: default, name: wide, fieldPath: "spec.containers{a}"}
  type: Warning
  reason: BackOff
  message: " with spaces around\n"
  source: {component: kubelet, host: ready}
  firstTimestamp: "2020-01-01T00:00:00Z"
  lastTimestamp: "2022-01-01T00:00:00Z"
  count: 7
- {apiVersion: v1, kind: Event, metadata: {name: bare}, involvedObject: {kind: Node}}
- &event
  apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: single}
  regarding: {kind: Pod, namespace: default, name: wide}
  type: Normal
  reason: Scheduled
  action: Binding
  note: Bound
  reportingController: example.com/scheduler
  reportingInstance: one
  eventTime: "2020-01-01T00:00:00.000000Z"
- <<: *event
  metadata: {name: series}
  series: {count: 3, lastObservedTime: "2023-01-01T00:00:00.000000Z"}

- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: plain}, spec: {}}
- apiVersion: storage.k8s.io/v1
  kind: CSIDriver
  metadata: {name: full}
  spec:
    attachRequired: false
    podInfoOnMount: true
    storageCapacity: true
    requiresRepublish: true
    tokenRequests: [{audience: b}, {audience: a}]
    volumeLifecycleModes: [Persistent, Ephemeral]
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: ready}, spec: {drivers: [{name: plain, nodeID: one}]}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: bound}
  spec:
    capacity: {storage: 1536Mi}
    accessModes: [ReadWriteMany, ReadWriteOnce, ReadOnlyMany]
    csi: {driver: plain, volumeHandle: one}
    storageClassName: fast
    volumeAttributesClassName: gold
    claimRef: {namespace: default, name: bound}
  status: {phase: Failed, reason: Broken}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: going, finalizers: [example.com/hold], annotations: {volume.beta.kubernetes.io/storage-class: old}}
  spec: {capacity: {storage: 1G}, accessModes: [ReadWriteOncePod], csi: {driver: plain, volumeHandle: two}, volumeMode: Block}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: bound}
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: bound, storageClassName: fast, volumeAttributesClassName: gold}
  status: {phase: Bound, accessModes: [ReadWriteMany, ReadWriteOnce], capacity: {storage: 1536Mi}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: going, finalizers: [example.com/hold]}
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}

- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec: &replicated
    replicas: 5
    selector: &selector {matchLabels: {app: web}, matchExpressions: [{key: tier, operator: NotIn, values: [b, a]}]}
    template: {metadata: {labels: {app: web}}, spec: {containers: *containers}}
  status: {replicas: 4, updatedReplicas: 3, readyReplicas: 2, availableReplicas: 1}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: *replicated, status: {replicas: 4, readyReplicas: 2}}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: *replicated, status: {replicas: 4, readyReplicas: 2}}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: web}
  spec: {selector: *selector, template: {metadata: {labels: {app: web}}, spec: {nodeSelector: {tier: edge}, containers: *containers}}}
  status: {desiredNumberScheduled: 5, currentNumberScheduled: 4, numberReady: 3, updatedNumberScheduled: 2, numberAvailable: 1}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: queue}
  spec: {parallelism: 3, template: &once {spec: {restartPolicy: Never, containers: *containers}}}
  status: {startTime: "2020-01-01T00:00:00Z"}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: done, finalizers: [example.com/hold]}
  spec: {completions: 2, template: *once}
  status:
    succeeded: 2
    startTime: "2020-01-01T00:00:00Z"
    completionTime: "2020-01-01T00:03:20Z"
    conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
- {apiVersion: batch/v1, kind: Job, metadata: {name: going, finalizers: [example.com/hold]}, spec: {template: *once}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: suspended}
  spec: {suspend: true, template: *once}
  status: {conditions: [{type: Suspended, status: "True"}]}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: failing}
  spec: {template: *once}
  status: {conditions: [{type: FailureTarget, status: "True"}]}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: new}, spec: {schedule: "@daily", jobTemplate: {spec: {template: *once}}}}
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: held}
  spec: {schedule: "0 * * * *", timeZone: Etc/UTC, suspend: true, jobTemplate: {spec: {template: *once}}}
  status: {lastScheduleTime: "2020-01-01T00:00:00Z", active: [{name: queue}]}

- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: {plural: widgets, kind: Widget}
    versions:
    - {name: v1, served: true, storage: true, schema: &schema {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
    - name: v2
      served: true
      storage: false
      schema: *schema
      additionalPrinterColumns:
      - {name: Text, type: string, jsonPath: .spec.value}
      - {name: Whole, type: integer, format: int64, jsonPath: .spec.value}
      - {name: Real, type: number, jsonPath: .spec.value, priority: 1}
      - {name: Flag, type: boolean, jsonPath: .spec.value}
      - {name: When, type: date, jsonPath: .spec.value}
      - {name: First, type: string, jsonPath: ".spec.parts[*].name"}
      - {name: Ready, type: string, jsonPath: '.spec.parts[?(@.name=="b")].ready'}
      - {name: Third, type: string, jsonPath: ".spec.parts[2].name"}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: empty}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: text}, spec: {value: hello, parts: [{name: a}, {name: b, ready: true}]}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: blank}, spec: {value: "", parts: []}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: whole}, spec: {value: 12345678}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: real}, spec: {value: 2.75}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: flag}, spec: {value: false}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: date}, spec: {value: "2020-01-01T00:00:00Z"}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: nested}, spec: {value: {a: [1, b]}}}
