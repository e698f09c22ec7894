package jobspec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// rawGateway holds the config entry that Nomad's servers write for a gateway, whenever its job is run.
// Its types have the fields that Nomad passes on, under Consul's names.
type rawGateway struct {
	Ingress     *rawIngress
	Terminating *rawTerminating
	Mesh        *struct{}

	// unsure is true where a job file leaves a number or a block of the entry unknown.
	unsure bool
}

type rawIngress struct {
	TLS       rawGatewayTLS
	Listeners []rawListener
}

type rawGatewayTLS struct {
	Enabled                      bool
	TLSMinVersion, TLSMaxVersion string
	CipherSuites                 []string
	SDS                          rawSDS
}

type rawSDS struct{ ClusterName, CertResource string }

type rawListener struct {
	Port     int
	Protocol string
	Services []rawIngressService
}

type rawIngressService struct {
	Name                                                      string
	Hosts                                                     []string
	TLS                                                       struct{ SDS rawSDS }
	RequestHeaders, ResponseHeaders                           rawHeaders
	MaxConnections, MaxPendingRequests, MaxConcurrentRequests int
}

type rawHeaders struct {
	Add, Set map[string]string
	Remove   []string
}

type rawTerminating struct{ Services []rawLinkedService }

type rawLinkedService struct{ Name, CAFile, CertFile, KeyFile, SNI string }

// AddEntryTo expects the config entry of a gateway's service, with the origin, source and job of that.
func (r Registration) AddEntryTo(set *spec.Set) {
	if r.gateway.Ingress == nil && r.gateway.Terminating == nil {
		return
	}
	entry := r.entry()
	if entry != nil {
		set.Entries = append(set.Entries, entry)
	}
	if entry == nil || entry.Ignore != nil {
		what := fmt.Sprintf("the config entry of gateway %s (%s)", r.Name, r.Source)
		set.Unchecked = append(set.Unchecked, finding.Unchecked{What: what, Why: "the job leaves part of it unknown"})
	}
}

func (r Registration) entry() *spec.Entry {
	if r.Optional || r.Kind == nil || !isFinal(r.entryName) {
		return nil
	}
	document, _ := json.Marshal(struct {
		Kind, Name, Namespace, Partition string
		*rawIngress
		*rawTerminating
	}{*r.Kind, r.entryName, r.Scope.Namespace, r.Scope.Partition, r.gateway.Ingress, r.gateway.Terminating})
	entry, err := configentry.Parse(document)
	if err != nil {
		return nil
	}
	e := &spec.Entry{Origin: r.Origin, Source: r.Source, Job: r.Job, Entry: entry}
	e.Source.Line = cmp.Or(r.lines["gateway"], e.Source.Line)
	if r.gateway.unsure || !isFinal(string(document)) {
		e.Ignore = []string{""}
	}
	return e
}

// isFinal reports text that no tool which renders the file will change. Nomad's servers interpolate nothing in an entry.
func isFinal(text string) bool {
	return !spec.HasHole(text) && !hasPlaceholder(text) && templateIn(text) == ""
}

// gatewayDecoder notes whether anything that it reads, other than text, is unknown.
type gatewayDecoder struct{ unsure bool }

func (b block) gateway() rawGateway {
	var d gatewayDecoder
	gateway := rawGateway{Mesh: b.present("mesh")}
	for _, ingress := range d.children(b, "ingress") {
		gateway.Ingress = d.ingress(ingress)
	}
	for _, terminating := range d.children(b, "terminating") {
		gateway.Terminating = &rawTerminating{}
		for _, s := range d.children(terminating, "service") {
			gateway.Terminating.Services = append(gateway.Terminating.Services, rawLinkedService{
				Name: s.text("name"), CAFile: s.text("ca_file"), CertFile: s.text("cert_file"), KeyFile: s.text("key_file"), SNI: s.text("sni"),
			})
		}
	}
	gateway.unsure = d.unsure
	return gateway
}

func (d *gatewayDecoder) children(b block, kind string) []block {
	children := b.children(kind)
	d.unsure = d.unsure || slices.ContainsFunc(children, b.unsure)
	return children
}

func (d *gatewayDecoder) number(b block, name string) int {
	number := valueOr(b.number(name), 0)
	d.unsure = d.unsure || number == unknownNumber
	return max(number, 0)
}

func (d *gatewayDecoder) ingress(b block) *rawIngress {
	ingress := &rawIngress{TLS: d.tls(b)}
	for _, l := range d.children(b, "listener") {
		listener := rawListener{Port: d.number(l, "port"), Protocol: l.text("protocol")}
		for _, s := range d.children(l, "service") {
			service := rawIngressService{
				Name: s.text("name"), Hosts: s.texts("hosts"),
				RequestHeaders: d.headers(s, "request_headers"), ResponseHeaders: d.headers(s, "response_headers"),
				MaxConnections: d.number(s, "max_connections"), MaxPendingRequests: d.number(s, "max_pending_requests"),
				MaxConcurrentRequests: d.number(s, "max_concurrent_requests"),
			}
			service.TLS.SDS = d.tls(s).SDS
			listener.Services = append(listener.Services, service)
		}
		ingress.Listeners = append(ingress.Listeners, listener)
	}
	return ingress
}

func (d *gatewayDecoder) tls(owner block) (tls rawGatewayTLS) {
	for _, b := range d.children(owner, "tls") {
		enabled, isKnown := b.flag("enabled")
		d.unsure = d.unsure || !isKnown
		tls = rawGatewayTLS{
			Enabled: enabled, TLSMinVersion: b.text("tls_min_version"), TLSMaxVersion: b.text("tls_max_version"),
			CipherSuites: b.texts("cipher_suites"),
		}
		for _, sds := range d.children(b, "sds") {
			tls.SDS = rawSDS{ClusterName: sds.text("cluster_name"), CertResource: sds.text("cert_resource")}
		}
	}
	return tls
}

func (d *gatewayDecoder) headers(service block, kind string) (headers rawHeaders) {
	for _, b := range d.children(service, kind) {
		headers = rawHeaders{Add: b.mapping("add", nil), Set: b.mapping("set", nil), Remove: b.texts("remove")}
	}
	return headers
}
