package resourcename

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Builtin is a resource that Kubernetes itself stores.
type Builtin struct {
	schema.GroupResource
	Kind       string
	Namespaced bool
	short      []string
}

// ShortNames returns the names such as po and svc that kubectl also accepts.
func (b Builtin) ShortNames() []string { return b.short }

// builtinTable has a line for each group, then one for each of its kinds: the
// kind, its plural, "n" for namespaced or "c" for cluster-scoped, and its short
// names. The typed API knows only the first of these.
const builtinTable = `
core
	ComponentStatus componentstatuses c cs
	ConfigMap configmaps n cm
	Endpoints endpoints n ep
	Event events n ev
	LimitRange limitranges n limits
	Namespace namespaces c ns
	Node nodes c no
	PersistentVolume persistentvolumes c pv
	PersistentVolumeClaim persistentvolumeclaims n pvc
	Pod pods n po
	PodTemplate podtemplates n
	ReplicationController replicationcontrollers n rc
	ResourceQuota resourcequotas n quota
	Secret secrets n
	Service services n svc
	ServiceAccount serviceaccounts n sa
admissionregistration.k8s.io
	MutatingAdmissionPolicy mutatingadmissionpolicies c
	MutatingAdmissionPolicyBinding mutatingadmissionpolicybindings c
	MutatingWebhookConfiguration mutatingwebhookconfigurations c
	ValidatingAdmissionPolicy validatingadmissionpolicies c
	ValidatingAdmissionPolicyBinding validatingadmissionpolicybindings c
	ValidatingWebhookConfiguration validatingwebhookconfigurations c
apiextensions.k8s.io
	CustomResourceDefinition customresourcedefinitions c crd crds
apiregistration.k8s.io
	APIService apiservices c
apps
	ControllerRevision controllerrevisions n
	DaemonSet daemonsets n ds
	Deployment deployments n deploy
	ReplicaSet replicasets n rs
	StatefulSet statefulsets n sts
autoscaling
	HorizontalPodAutoscaler horizontalpodautoscalers n hpa
batch
	CronJob cronjobs n cj
	Job jobs n
certificates.k8s.io
	CertificateSigningRequest certificatesigningrequests c csr
	ClusterTrustBundle clustertrustbundles c
	PodCertificateRequest podcertificaterequests n
coordination.k8s.io
	Lease leases n
	LeaseCandidate leasecandidates n
discovery.k8s.io
	EndpointSlice endpointslices n
events.k8s.io
	Event events n ev
flowcontrol.apiserver.k8s.io
	FlowSchema flowschemas c
	PriorityLevelConfiguration prioritylevelconfigurations c
networking.k8s.io
	IPAddress ipaddresses c ip
	Ingress ingresses n ing
	IngressClass ingressclasses c
	NetworkPolicy networkpolicies n netpol
	ServiceCIDR servicecidrs c
node.k8s.io
	RuntimeClass runtimeclasses c
policy
	PodDisruptionBudget poddisruptionbudgets n pdb
rbac.authorization.k8s.io
	ClusterRole clusterroles c
	ClusterRoleBinding clusterrolebindings c
	Role roles n
	RoleBinding rolebindings n
resource.k8s.io
	DeviceClass deviceclasses c
	ResourceClaim resourceclaims n
	ResourceClaimTemplate resourceclaimtemplates n
	ResourceSlice resourceslices c
scheduling.k8s.io
	PriorityClass priorityclasses c pc
storage.k8s.io
	CSIDriver csidrivers c
	CSINode csinodes c
	CSIStorageCapacity csistoragecapacities n
	StorageClass storageclasses c sc
	VolumeAttachment volumeattachments c
	VolumeAttributesClass volumeattributesclasses c vac
`

// Builtins lists the well-known resources, those of the core group first.
func Builtins() []Builtin {
	var builtins []Builtin
	var group string
	for line := range strings.Lines(builtinTable) {
		switch words := strings.Fields(line); len(words) {
		case 0:
		case 1:
			group = strings.TrimPrefix(words[0], "core")
		default:
			builtins = append(builtins, Builtin{
				GroupResource: schema.GroupResource{Group: group, Resource: words[1]},
				Kind:          words[0], Namespaced: words[2] == "n", short: words[3:],
			})
		}
	}
	return builtins
}
