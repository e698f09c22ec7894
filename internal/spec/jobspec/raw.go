package jobspec

import (
	"math"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/tree"
)

// The raw types hold what a job says, in the shape of Nomad's JSON and before any default or interpolation.
// What a job file leaves open is written into them as holes (see spec.Hole) and unknownNumber.

const unknownNumber = math.MinInt

// RawJob is a job as it was written.
type RawJob struct {
	ID, Name, ParentID, Namespace, Region, Type string
	ConsulNamespace                             string
	Datacenters                                 []string
	Stop                                        bool
	Meta                                        map[string]string
	Update                                      *rawUpdate
	Periodic, ParameterizedJob, Multiregion     *struct{}
	TaskGroups                                  []RawGroup
	Version, CreateIndex, JobModifyIndex        uint64

	line int
}

// RawGroup is a task group as it was written.
type RawGroup struct {
	Name     string
	Count    *int
	Scaling  *rawScaling
	Update   *rawUpdate
	Consul   rawConsul
	Meta     map[string]string
	Networks []rawNetwork
	Services []rawService
	Tasks    []RawTask
	// ShutdownDelay is in nanoseconds.
	ShutdownDelay int64

	countLine int
}

type rawScaling struct{ Min, Max *int }

type rawUpdate struct{ Canary *int }

type rawConsul struct{ Namespace, Partition, Cluster string }

type rawNetwork struct {
	ReservedPorts, DynamicPorts []RawPort

	maybeMore bool
}

// RawPort is a port of a network block as it was written.
type RawPort struct {
	Label, HostIP string
	Value, To     int
}

// RawTask is a task as it was written.
type RawTask struct {
	Name, Driver string
	Config       rawDriverConfig
	Lifecycle    *rawLifecycle
	Consul       rawConsul
	Meta, Env    map[string]string
	Templates    []rawTemplate
	Resources    struct{ Networks []rawNetwork }
	Services     []rawService
}

type rawDriverConfig struct {
	NetworkMode   loose `json:"network_mode"`
	AdvertiseIPv6 loose `json:"advertise_ipv6_address"`
}

// loose is a driver's setting as text. Its JSON type is the driver's own business.
type loose string

func (l *loose) UnmarshalJSON(data []byte) error {
	*l = loose(trimQuotes(string(data)))
	return nil
}

type rawLifecycle struct {
	Hook    string
	Sidecar bool
}

type rawTemplate struct{ Envvars bool }

type rawService struct {
	Name, PortLabel, Address, AddressMode string
	Provider, Cluster, Kind               string
	Tags, CanaryTags                      []string
	Meta, CanaryMeta                      map[string]string
	EnableTagOverride                     bool
	Weights                               rawWeights
	Checks                                []rawCheck
	Connect                               rawConnect

	// maybe is set where it is unknown whether, or how often, the job declares the service.
	maybe           bool
	overrideUnknown bool
	place
}

// place is where a block and its fields are in a file.
type place struct {
	line  int
	lines map[string]int
}

type rawWeights struct{ Passing, Warning int }

type rawCheck struct {
	Name string
	// exposedPath is set in a job file where the check's path is, or may be, exposed. Nomad's servers add it to the proxy.
	exposedPath string
}

type rawConnect struct {
	Native         bool
	SidecarService *rawSidecar
	Gateway        rawGateway

	nativeUnknown bool
}

type rawSidecar struct {
	Port  string
	Tags  []string
	Meta  map[string]string
	Proxy rawProxy

	DisableDefaultTCPCheck bool

	maybe bool
	place
}

type rawProxy struct {
	LocalServiceAddress string
	LocalServicePort    int
	TransparentProxy    *struct{}
	Upstreams           []rawUpstream
	Expose              rawExpose
}

type rawExpose struct {
	Paths []rawExposedPath
	// Path is what older releases of Nomad call the list.
	Path []rawExposedPath

	maybeMore bool
}

type rawExposedPath struct {
	Path, Protocol, ListenerPort string
	LocalPathPort                int
}

// rawConfig is an opaque config, as configentry.OpaqueConfig gives it.
type rawConfig map[string]string

func (c *rawConfig) UnmarshalJSON(data []byte) error {
	doc, err := tree.ParseJSON(data)
	if err == nil {
		*c = configentry.OpaqueConfig(doc)
	}
	return err
}

type rawUpstream struct {
	DestinationName, DestinationType, Datacenter                string
	DestinationPeer, DestinationNamespace, DestinationPartition string
	LocalBindPort                                               int
	LocalBindAddress, LocalBindSocketPath, LocalBindSocketMode  string
	MeshGateway                                                 struct{ Mode string }
	Config                                                      rawConfig

	maybe bool
}

// eachService visits the group's own services, with a nil task, and then those of its tasks.
func (g *RawGroup) eachService(visit func(*RawTask, *rawService)) {
	for i := range g.Services {
		visit(nil, &g.Services[i])
	}
	for t := range g.Tasks {
		for i := range g.Tasks[t].Services {
			visit(&g.Tasks[t], &g.Tasks[t].Services[i])
		}
	}
}

// launchesChildren reports whether the job is a pattern for other jobs, and does not itself run.
func (j *RawJob) launchesChildren() bool {
	isPattern := j.Periodic != nil || j.ParameterizedJob != nil
	return j.ParentID == "" && isPattern
}

// IsBatch reports whether jobs of a type run to their end.
func IsBatch(jobType string) bool { return jobType == "batch" || jobType == "sysbatch" }

// isShortLived reports whether the task ends, or has not begun, while its allocation runs.
func (t *RawTask) isShortLived() bool {
	if t == nil || t.Lifecycle == nil {
		return false
	}
	return !t.Lifecycle.Sidecar || t.Lifecycle.Hook == "poststop"
}

func valueOr(number *int, fallback int) int {
	if number == nil {
		return fallback
	}
	return *number
}
