package jobspec

import (
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
)

// The registrations are worked out from Nomad's source.
func TestWhereASidecarSendsTraffic(t *testing.T) {
	const id = "_nomad-task-0a0a0a0a-0000-4000-8000-000000000000-group-g-s-80"
	job := inService(`variable "unset" {}`, `port = 80
		connect {
			sidecar_service {
				disable_default_tcp_check = true
				proxy {
					upstreams {
						destination_name = "db"
						destination_type = "service"
						local_bind_port  = 1
						destination_peer = "east"
					}
					upstreams {
						destination_name = "cache"
						destination_type = "service"
						local_bind_port  = 2
						datacenter       = var.unset
					}
				}
			}
		}`)
	for _, c := range []struct{ from, to, want string }{
		{"", "", ""},
		{"var.unset\n", `"west"` + "\n", "s-sidecar-proxy upstreams"},
		{`"east"`, `"north"`, "s-sidecar-proxy upstreams"},
		{"destination_peer", "destination_partition", "s-sidecar-proxy upstreams"},
		{"proxy {", "proxy {\nlocal_service_port = 81", "s-sidecar-proxy proxy.local_service_port"},
		{"proxy {", "proxy {\nlocal_service_port = var.unset", ""},
		{"proxy {", "proxy {\ntransparent_proxy {}", "s-sidecar-proxy proxy.mode"},
		{"= 1\n", "= 1\nlocal_bind_socket_mode = \"0600\"\n", "s-sidecar-proxy upstreams.db.local_bind_socket_mode"},
		{"= 1\n", "= 1\nlocal_bind_socket_path = \"/db\"\n", "s-sidecar-proxy upstreams.db.local_bind_socket_path"},
		{"= 1\n", "= 1\nconfig {\na = var.unset\nb = [1]\nc {}\n}\n", ""},
		{"connect {", "check {\ntype = \"http\"\npath = \"/up\"\nexpose = true\n}\nconnect {", "check-drift s checks, field-drift s-sidecar-proxy proxy.expose.paths"},
		{"connect {", "connect {\nnative = true", "s connect.native, reregistration-loop s tagged_addresses"},
	} {
		snapshot := catalogtest.New(&catalog.Instance{Service: "s", ID: id, Port: 80}, &catalog.Instance{
			Service: "s-sidecar-proxy", ID: id + catalog.SidecarSuffix, Kind: catalog.KindSidecar,
			Checks: []catalog.Check{{Name: "Connect Sidecar Aliasing " + id}}, Proxy: &catalog.Proxy{
				DestinationService: "s", DestinationID: id, LocalAddress: "127.0.0.1", LocalPort: 80,
				Upstreams: []catalog.Upstream{{Name: "db", LocalPort: 1, Peer: "east"}, {Name: "cache", LocalPort: 2}},
			},
		})
		got := spectest.Verdicts(mustRead(t, jobFile(strings.Replace(job, c.from, c.to, 1))), snapshot, finding.Info)
		if strings.TrimPrefix(strings.Join(got, ", "), "field-drift ") != c.want {
			t.Errorf("with %s: got %q, want %q", c.to, got, c.want)
		}
	}
}
