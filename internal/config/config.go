// Package config reads the auditor's settings file.
package config

import (
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// Config is every setting. Flags and AUDITOR_* variables are laid over it by the command line.
// Secrets are never in the file: it names files that hold them.
type Config struct {
	// Path is the file that was read, or "".
	Path string `yaml:"-"`
	// Name identifies the audit in the state file. Without one, Path does.
	Name string `yaml:"name"`

	Consul Consul `yaml:"consul"`
	// Datacenters, Partitions and Namespaces are the scope. "*" is all.
	Datacenters []string `yaml:"datacenters"`
	Partitions  []string `yaml:"partitions"`
	Namespaces  []string `yaml:"namespaces"`

	Specs []SpecPath `yaml:"specs"`
	// Vars and VarFiles apply to every spec path.
	Vars     map[string]string `yaml:"vars"`
	VarFiles []string          `yaml:"var_files"`
	// FlagVars are from the command line, and beat those of every path.
	FlagVars   map[string]string `yaml:"-"`
	Nomad      bool              `yaml:"nomad"`
	Kubernetes Kubernetes        `yaml:"kubernetes"`
	Traefik    Traefik           `yaml:"traefik"`

	// Audit holds the keys exhaustive and rules, and Waived the key waivers.
	Audit  audit.Settings   `yaml:"-"`
	Waived []finding.Waiver `yaml:"-"`

	Format  string        `yaml:"format"`
	Outputs []string      `yaml:"outputs"`
	FailOn  string        `yaml:"fail_on"`
	Watch   time.Duration `yaml:"watch"`
	Quiet   bool          `yaml:"quiet"`

	Secrets Secrets `yaml:"secrets"`
	// CheckOutput lets alerts and pages quote the masked first line of a failing check's output.
	CheckOutput bool `yaml:"check_output"`

	State State `yaml:"state"`
	Slack Slack `yaml:"slack"`
	Serve Serve `yaml:"serve"`

	// OwnerKeys name a service's owner, as a key of its meta or in a tag KEY=value. The first that it has counts.
	OwnerKeys    []string     `yaml:"owner_keys"`
	Owners       []Owner      `yaml:"owners"`
	Routes       []Route      `yaml:"routes"`
	Alertmanager Alertmanager `yaml:"alertmanager"`
}

// Consul says how to reach Consul. What is empty comes from the CONSUL_* variables.
type Consul struct {
	HTTPAddr      string `yaml:"http_addr"`
	TokenFile     string `yaml:"token_file"`
	CAFile        string `yaml:"ca_file"`
	CAPath        string `yaml:"ca_path"`
	ClientCert    string `yaml:"client_cert"`
	ClientKey     string `yaml:"client_key"`
	TLSServerName string `yaml:"tls_server_name"`
	// MaxRate caps requests a second, after a burst that a full read fits in. 0 is no cap.
	MaxRate int `yaml:"max_rate"`
	// Agents are further agents to ask about themselves, for agent-out-of-sync and silent-rewrites.
	Agents []string `yaml:"agents"`
}

// Kubernetes says whether the live cluster is read, and how consul-k8s picks a Consul namespace.
type Kubernetes struct {
	// Live reads the cluster that KUBECONFIG or the pod's service account names.
	Live                      bool `yaml:"live"`
	spec.KubernetesNamespaces `yaml:",inline"`
}

// Traefik says whose routers the tags are held against.
type Traefik struct {
	// URLs name the API of every Traefik that routes by the catalog.
	URLs []string `yaml:"urls"`
	// Datacenter is the one whose catalog they read. By default it is that of the agent in use.
	Datacenter string `yaml:"datacenter"`
	Access     `yaml:",inline"`
}

// Access names the credentials and the CA for a server.
type Access struct {
	// TokenFile holds a bearer token. Username and PasswordFile are for basic authentication.
	TokenFile    string `yaml:"token_file"`
	Username     string `yaml:"username"`
	PasswordFile string `yaml:"password_file"`
	CAFile       string `yaml:"ca_file"`
}

func (a *Access) paths() []*string { return []*string{&a.TokenFile, &a.PasswordFile, &a.CAFile} }

// SpecPath is a file, a folder or "-", with its own settings. A plain string gives only the path.
type SpecPath struct {
	Path       string            `yaml:"path"`
	Vars       map[string]string `yaml:"vars"`
	VarFiles   []string          `yaml:"var_files"`
	Datacenter string            `yaml:"datacenter"`
	Partition  string            `yaml:"partition"`
	Namespace  string            `yaml:"namespace"`
	Exclude    []string          `yaml:"exclude"`
	// Provider picks one of several Consul providers in Terraform state or a plan, as in consul.east.
	Provider string `yaml:"provider"`
}

// State says where history is kept, and how much.
type State struct {
	File      string        `yaml:"file"`
	Disabled  bool          `yaml:"disabled"`
	Retention time.Duration `yaml:"retention"`
	MaxSizeMB int           `yaml:"max_size_mb"`
	// LockTimeout is how long a scan waits for another run of the same audit to end.
	LockTimeout time.Duration `yaml:"lock_timeout"`
}

// Slack says what Slack hears. AUDITOR_SLACK_* variables hold the secrets, or name files that do.
type Slack struct {
	WebhookURLFile string           `yaml:"webhook_url_file"`
	TokenFile      string           `yaml:"token_file"`
	Channel        string           `yaml:"channel"`
	APIURL         string           `yaml:"api_url"`
	Hold           time.Duration    `yaml:"hold"`
	Reminder       time.Duration    `yaml:"reminder"`
	MinSeverity    finding.Severity `yaml:"min_severity"`
}

// Serve holds the settings of auditor serve.
type Serve struct {
	Listen   string `yaml:"listen"`
	Schedule string `yaml:"schedule"`
	// PublicURL is where people reach the report. Slack messages link to it.
	PublicURL string `yaml:"public_url"`
	// ProxyAuthenticates allows a listen address beyond loopback without AUDITOR_HTTP_TOKEN.
	ProxyAuthenticates bool `yaml:"proxy_authenticates"`
	// AllowSilences lets those who may read also start and end silences. It needs AUDITOR_HTTP_TOKEN or proxy_authenticates.
	AllowSilences bool `yaml:"allow_silences"`
	// ReportDir keeps past reports. By default it is beside the state file.
	ReportDir   string `yaml:"report_dir"`
	KeepReports int    `yaml:"keep_reports"`
}

// Default returns the settings that hold when nothing is set.
func Default() Config {
	return Config{
		Consul: Consul{MaxRate: 100},
		Format: "table",
		FailOn: "warning",
		State:  State{Retention: 30 * 24 * time.Hour, MaxSizeMB: 512},
		Slack:  Slack{Hold: time.Minute, Reminder: 24 * time.Hour, MinSeverity: finding.Warning},
		Serve:  Serve{Listen: "127.0.0.1:8080", Schedule: "*/15 * * * *", KeepReports: 96},

		OwnerKeys: []string{"team", "owner"},
		// An alert outlasts a daily schedule, also on the day on which the clocks go back.
		Alertmanager: Alertmanager{Lifetime: 26 * time.Hour, HeartbeatLifetime: 35 * time.Minute, MinSeverity: finding.Warning},
	}
}
