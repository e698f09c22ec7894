package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/workload"
)

func simHolding(instances ...catalog.Instance) func(*simCluster) {
	return func(c *simCluster) { c.put(instances...) }
}

func simAllocations(all bool, byNumber map[int]workload.Replica, instances ...catalog.Instance) func(*simCluster) {
	return func(c *simCluster) {
		c.Live = audittest.Allocations(all, byNumber)
		c.put(instances...)
	}
}

func TestUnexpandedVariableAndItsTwins(t *testing.T) {
	tagged := func(tags ...string) catalog.Instance { return simInstance("n1", "web", "web", tags...) }
	runSimCases(t, false, []simCase{
		{"a tag, with a sidecar", "unexpanded-variable web tags", simHolding(tagged("dc=${NOMAD_DC}"), simSidecar(tagged("dc=${NOMAD_DC}")))},
		{"only the last instance", "unexpanded-variable web meta.zone", simHolding(simMeta(tagged(), "zone", "a"), simMeta(simInstance("n2", "web", "web"), "zone", "${meta.zone}"))},
		{"a name", "unexpanded-variable ${TASK} name", simHolding(simInstance("n1", "${TASK}", "x"))},
		{"numbered groups and dollars", "", simHolding(tagged("replacement=/${1}/${2}x", "$HOME", "${", "${}", "users=a:$apr1$x$y"))},
		{"a named group", "", simHolding(tagged("regex=^/(?P<rest>.*)", "replacement=/${rest}"))},
	})
}

func TestMixedNamespacesAndItsTwins(t *testing.T) {
	pod := func(id, key, namespace string) catalog.Instance {
		return simMeta(simInstance("n1", "web", id), key, namespace)
	}
	in := func(namespace string) workload.Replica { return workload.Replica{Job: &spec.Job{Namespace: namespace}} }
	proxied := func(n int, namespace string) catalog.Instance {
		i := simSidecar(simNomadTask("n1", "web", n))
		i.Proxy.NomadNamespace = namespace
		return i
	}
	tasks := []catalog.Instance{simNomadTask("n1", "web", 1), simNomadTask("n1", "web", 2)}
	runSimCases(t, false, []simCase{
		{"Kubernetes", "mixed-namespaces web namespace", simHolding(pod("a", "k8s-namespace", "prod"), pod("b", "external-k8s-ns", "staging"))},
		{"Nomad, by sidecars", "mixed-namespaces web-sidecar-proxy namespace", simHolding(tasks[0], tasks[1], proxied(1, "prod"), proxied(2, "staging"))},
		{"Nomad, by allocations", "mixed-namespaces web namespace", simAllocations(true, map[int]workload.Replica{1: in("prod"), 2: in("staging")}, tasks...)},
		{"one namespace and a stranger", "", simHolding(pod("a", "k8s-namespace", "prod"), pod("b", "k8s-namespace", "prod"), pod("c", "team", "x"))},
		{"a migration", "", simAllocations(true, map[int]workload.Replica{1: in("default")}, tasks[0], pod("a", "k8s-namespace", "prod"))},
	})
}

func TestOrphanSidecarAndItsTwins(t *testing.T) {
	web := simInstance("n1", "web", "web-1")
	nameless := simSidecar(web)
	nameless.Proxy.DestinationID = ""
	runSimCases(t, false, []simCase{
		{"alone", "orphan-sidecar web-sidecar-proxy", simHolding(simSidecar(web))},
		{"the ID is on another node", "orphan-sidecar web-sidecar-proxy", simHolding(simSidecar(web), simInstance("n2", "web", "web-1"))},
		{"with its instance", "", simHolding(web, simSidecar(web))},
		{"spelt in another case", "", simHolding(simInstance("n1", "Web", "WEB-1"), simSidecar(web))},
		{"no destination ID", "", simHolding(nameless)},
	})
}

func TestZombieInstanceAndItsTwins(t *testing.T) {
	one, two := simNomadTask("n1", "web", 1), simNomadTask("n2", "web", 2)
	running, ended := workload.Replica{}, workload.Replica{Ended: true}
	criticalFor := func(d time.Duration, instances ...catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			c.put(instances...)
			c.criticalSince(c.Now.Add(-d), slices.DeleteFunc(instances, func(i catalog.Instance) bool { return len(i.Checks) == 0 })...)
		}
	}
	runSimCases(t, false, []simCase{
		{"ended, with a sidecar", "zombie-instance web allocation", simAllocations(false, map[int]workload.Replica{1: ended}, one, simSidecar(one))},
		{"only its sidecar is left", "zombie-instance web-sidecar-proxy allocation", simAllocations(false, map[int]workload.Replica{1: ended}, simSidecar(one))},
		{"forgotten by Nomad", "zombie-instance web allocation", simAllocations(true, map[int]workload.Replica{1: running}, one, two)},
		{"perhaps hidden from the token", "", simAllocations(false, map[int]workload.Replica{1: running}, one, two)},
		{"another Nomad cluster's", "", simAllocations(true, map[int]workload.Replica{1: running}, one, two, simNomadClient("n2", 2))},
		{"newer than the list of allocations", "", func(c *simCluster) { c.watch(); simAllocations(true, nil, one)(c) }},
		{"critical for hours", "zombie-instance web health", criticalFor(3*time.Hour, simCritical(one), two)},
		{"critical for an hour", "", criticalFor(time.Hour, simCritical(one), two)},
		{"down altogether", "unhealthy-service web", criticalFor(3*time.Hour, simCritical(one), simCritical(two))},
		{"in maintenance", "", criticalFor(3*time.Hour, simCheck(one, "_service_maintenance:x", catalog.Critical), two)},
	})

	c := newSimCluster()
	simAllocations(true, nil, one)(c)
	f := audittest.WantVerdict(t, c.remember(), "zombie-instance web allocation")
	if c.Live = nil; resolves(c.audit(), f) {
		t.Error("a zombie resolves when Nomad is not asked")
	}
}

func TestEndpointConflictAndItsTwins(t *testing.T) {
	const conflict = "endpoint-conflict api address"
	const unreachable = "unreachable-address api address; unreachable-address web address"
	withID := func(id string, tags ...string) catalog.Instance {
		return simAt(simInstance("n1", "web", id, tags...), "10.0.0.1", 8080)
	}
	pod := func(node, service, nameKey, namespaceKey, name string) catalog.Instance {
		return simMeta(simAt(simInstance(node, service, name), "10.0.0.1", 8080), nameKey, name, namespaceKey, "shop")
	}
	injected := func(service, name string) catalog.Instance {
		return pod("k8s-virtual", service, "pod-name", "k8s-namespace", name)
	}
	at := func(node, service, address string) catalog.Instance {
		return simAt(simInstance(node, service, service), address, 8080)
	}
	both := func(address string) func(*simCluster) {
		return simHolding(at("n1", "web", address), at("n2", "api", address))
	}
	task := func(service string, allocation int) catalog.Instance {
		return simAt(simNomadTask("n1", service, allocation), "10.0.0.1", 8080)
	}
	runSimCases(t, false, []simCase{
		{"two nodes", conflict, both("10.0.0.1")},
		{"IPv6, spelt two ways", conflict, simHolding(at("n1", "web", "fd00::a"), at("n2", "api", "fd00:0::A"))},
		{"the node's address", conflict, func(c *simCluster) {
			c.nodes["n1"] = catalog.Node{Address: "10.0.0.1"}
			c.put(at("n1", "web", ""), at("n2", "api", "10.0.0.1"))
		}},
		{"two allocations", conflict, simHolding(task("web", 1), task("api", 2))},
		{"three IDs of one service", "endpoint-conflict web id", simHolding(withID("a"), withID("b"), withID("c"))},
		{"an ID for each tag", "", simHolding(withID("a", "read"), withID("b", "write"))},
		{"a dead pod and a live one", conflict, simHolding(injected("web", "web-1"), injected("api", "api-1"))},
		{"two services of one pod", "", simHolding(injected("web", "web-1"), injected("api", "web-1"))},
		{"one pod, injected and synced", "", simHolding(injected("web", "gw-1"), pod("k8s-sync", "api", "external-k8s-ref-name", "external-k8s-ns", "gw-1"))},
		{"aliases", "", simHolding(at("n1", "web", "10.0.0.1"), at("n1", "api", "10.0.0.1"))},
		{"names of one allocation", "", simHolding(task("web", 1), task("api", 1))},
		{"ports inside the mesh", "", simHolding(task("web", 1), task("api", 2), simSidecar(task("web", 1)), simSidecar(task("api", 2)))},
		{"a virtual IP", "", simHolding(at("n1", "web", "10.0.0.1"), at("n1", "api", "10.0.0.1"), at("n2", "web", "10.0.0.1"), at("n2", "api", "10.0.0.1"))},
		{"loopback", unreachable, both("127.0.0.1")},
		{"any address", "", both("0.0.0.0")},
		{"a DNS name", "", both("lb.example.com")},
		{"Docker's bridge", unreachable, both("172.17.0.2")},
		{"port 0", "", simHolding(simAt(at("n1", "web", ""), "10.0.0.1", 0), simAt(at("n2", "api", ""), "10.0.0.1", 0))},
		{"many distinct endpoints", "", func(c *simCluster) {
			for n, i := range simFleet(50, 40, "i") {
				c.put(simAt(i, fmt.Sprint("10.0.0.", n%40), 1000+n/40))
			}
		}},
	})
}

func TestCaseCollisionAndItsTwins(t *testing.T) {
	named := func(node, service string) catalog.Instance { return simInstance(node, service, service) }
	elsewhere := named("n1", "redis")
	elsewhere.Namespace = "cache"
	runSimCases(t, false, []simCase{
		{"services", "case-collision redis name", simHolding(named("n1", "Redis"), named("n2", "redis"), named("n3", "REDIS"))},
		{"no lower-case form", "case-collision Redis name", simHolding(named("n1", "Redis"), named("n2", "REDIS"))},
		{"nodes", "case-collision node db name", simHolding(named("DB", "a"), named("db", "b"))},
		{"another namespace", "", simHolding(named("n1", "Redis"), elsewhere)},
	})
}

func TestSharedNomadAgentAndItsTwins(t *testing.T) {
	first, second := simNomadClient("a1", 1), simNomadClient("a1", 2)
	runSimCases(t, false, []simCase{
		{"two clients", "shared-nomad-agent node a1 (two Nomad clients on one Consul agent)", simHolding(first, second)},
		{"two on one port, with no address", "shared-nomad-agent node a1 (two Nomad clients on one Consul agent)", simHolding(simAt(first, "", 4646), simAt(second, "", 4646))},
		{"an agent each", "", simHolding(first, simNomadClient("a2", 2))},
		{"a server beside a client", "", simHolding(first, simInstance("a1", "nomad", "_nomad-server-x"))},
		{"a dead client's leftover", "", simHolding(first, simCritical(second))},
		{"a leftover from before a change of tags", "", simHolding(first, simAt(second, first.Address, first.Port))},
	})
}

func TestDoomedRegistrationAndItsTwins(t *testing.T) {
	const cause = " (anti-entropy against a catalog writer)"
	terraform := func(node, name string) catalog.Instance {
		return simMeta(simInstance(node, name, name), "external-source", "terraform")
	}
	db := terraform("a1", "db")
	runSimCases(t, false, []simCase{
		{"Terraform", "doomed-registration db" + cause, simHolding(db)},
		{"several services", "doomed-registration node a1" + cause, simHolding(db, terraform("a1", "cache"))},
		{"away between two returns", "doomed-registration db" + cause, func(c *simCluster) { c.watch(); c.flap(3, time.Minute, 10*time.Minute, db); c.remove(db) }},
		{"applied again between scans", "doomed-registration db" + cause, func(c *simCluster) { c.put(db); c.scan(); c.flap(1, time.Hour, 0, db); c.scan() }},
		{"a node without an agent", "", simHolding(terraform("external", "db"))},
		{"the meta on an agent's own service", "", func(c *simCluster) { c.put(db); c.scan(); c.wait(time.Hour); c.scan() }},
	})
}

func TestRoutingConflictAndItsTwins(t *testing.T) {
	const router = "traefik.http.routers.shop"
	routed := func(service, id string, tags ...string) catalog.Instance {
		i := routedAt(service, 80, append([]string{"traefik.enable=true"}, tags...)...)
		i.ID, i.Node = id, "n-"+id
		return i
	}
	web, fabio := routed("web", "web", router+".rule=Host(`a`)"), routedAt("web", 80, "urlprefix-/")
	overMesh, newer := routed("web", "web", "traefik.consulcatalog.connect=true"), routed("web", "web-2", router+".rule=Host(`b`)")
	rival := routed("api", "api", router+".rule=Host(`b`)")
	runSimCases(t, false, []simCase{
		{"Traefik tags inherited", "routing-conflict web-sidecar-proxy tags", simHolding(web, simSidecar(web))},
		{"Fabio tags inherited", "routing-conflict web-sidecar-proxy tags", simHolding(fabio, simSidecar(fabio))},
		{"Traefik speaks the mesh", "", simHolding(overMesh, simSidecar(overMesh))},
		{"the sidecar has its own tags", "", simHolding(web, simSidecar(simInstance("n-web", "web", "web", "traefik.enable=false")))},
		{"only the sidecar is routed", "", simHolding(simInstance("n-web", "web", "web"), simSidecar(web))},
		{"two definitions", "rejected-route web tags", simHolding(web, rival)},
		{"one definition in two orders", "", simHolding(routed("web", "w", router+".rule=x", router+".entryPoints=a"), routed("web", "a", router+".entrypoints=a", router+".rule=x"))},
		{"another protocol", "", simHolding(web, routed("api", "api", "traefik.tcp.routers.shop.rule=x"))},
		{"the rival is critical", "unhealthy-service api", simHolding(web, simCritical(rival))},
		{"the rival is disabled", "", simHolding(web, simInstance("n1", "api", "api", "traefik.enable=false", router+".rule=x"))},
		{"a canary changes the rule", "rejected-route web tags", func(c *simCluster) { c.put(web); c.watch(); c.put(newer) }},
	})
}

func TestRoleCountAndItsTwins(t *testing.T) {
	vault := func(n int, tag string) catalog.Instance {
		return simInstance(fmt.Sprint("n", n), "vault", fmt.Sprintf("vault:10.0.0.%d:8200", n), tag)
	}
	patroni := func(n int, tags ...string) catalog.Instance {
		return simInstance(fmt.Sprint("n", n), "main-db", fmt.Sprint("Main_DB/pg", n), tags...)
	}
	leaderless := func(after time.Duration) func(*simCluster) {
		return func(c *simCluster) {
			c.put(vault(1, "active"), vault(2, "standby"))
			c.watch()
			c.put(vault(1, "standby"))
			c.wait(after)
		}
	}
	runSimCases(t, false, []simCase{
		{"two active Vaults", "role-count vault roles.active", simHolding(vault(1, "active"), vault(2, "active"))},
		{"beside a member with no role", "role-count vault roles.active", simHolding(vault(1, "active"), vault(2, "active"), vault(3, "new"))},
		{"a sealed leader", "role-count vault roles.active", simHolding(simCritical(vault(1, "active")), vault(2, "standby"))},
		{"no primary", "role-count main-db roles.primary", simHolding(patroni(1, "replica"), patroni(2, "replica"))},
		{"an election", "", leaderless(20 * time.Second)},
		{"an election that never ends", "role-count vault roles.active", leaderless(time.Minute)},
		{"a leader's check just failed", "", func(c *simCluster) {
			leader := simCritical(patroni(1, "primary"))
			c.put(leader, patroni(2, "replica"))
			c.watch()
			c.wait(time.Hour)
			c.criticalSince(c.Now.Add(-10*time.Second), leader)
		}},
		{"a dead leader's stale tag", "", simHolding(simCritical(vault(1, "active")), vault(2, "active"))},
		{"both of Patroni's tags", "", simHolding(patroni(1, "master", "primary"), patroni(2, "replica"))},
		{"a standby cluster", "", simHolding(patroni(1, "standby-leader"), patroni(2, "replica"))},
		{"the leader in maintenance", "", simHolding(simCheck(vault(1, "active"), "_service_maintenance:x", catalog.Critical), vault(2, "standby"))},
		{"the same tags on other services", "", simHolding(simInstance("n1", "vault", "a", "active"), simInstance("n2", "vault", "b", "active"), simInstance("n1", "reads", "redis/1", "replica"))},
		{"roles in a spec", "role-count db roles.writer", func(c *simCluster) {
			c.Specs = &spec.Set{Services: []*spec.Service{{Origin: spec.Native, Name: spec.Literal("db"), Count: spec.AtLeastOne, Roles: map[string]int{"writer": 1, "reader": 1}}}}
			c.put(simInstance("n1", "db", "db", "reader"))
		}},
	})
}

func TestWhatACLsMayHideIsNotAccused(t *testing.T) {
	c := newSimCluster()
	c.put(simSidecar(simInstance("n1", "web", "web")), simInstance("n1", "vault", "vault:10.0.0.1:8200", "standby"))
	audittest.WantVerdict(t, c.audit(), "orphan-sidecar web-sidecar-proxy; role-count vault roles.active")
	for _, view := range []catalog.Visibility{catalog.Unverifiable, catalog.Filtered, catalog.Partial, catalog.Unread} {
		c.Snapshot.Coverage.Sites[0].Visibility = view
		audittest.WantVerdict(t, c.audit(), "")
	}
}

func TestUnreachableAddressAndItsTwins(t *testing.T) {
	onHost := func(host string, instances ...catalog.Instance) func(*simCluster) {
		return func(c *simCluster) {
			c.nodes["n1"] = catalog.Node{Address: host}
			c.put(instances...)
		}
	}
	at := func(address string) catalog.Instance { return simAt(simInstance("n1", "web", "web"), address, 80) }
	named := func(name string) func(*simCluster) { return simHolding(simInstance("n1", name, "a")) }
	const unreachable = "unreachable-address web address"
	runSimCases(t, false, []simCase{
		{"loopback", unreachable, onHost("10.0.0.1", at("127.0.0.1"))},
		{"localhost", unreachable, onHost("10.0.0.1", at("localhost"))},
		{"IPv6 loopback", unreachable, onHost("10.0.0.1", at("::1"))},
		{"Docker's bridge", unreachable, onHost("10.0.0.1", at("172.17.0.2"))},
		{"a private network beside it", "", onHost("10.0.0.1", at("172.31.0.2"))},
		{"a cluster on loopback", "", onHost("127.0.0.1", at("127.0.0.1"))},
		{"behind a sidecar", "", onHost("10.0.0.1", at("127.0.0.1"), simSidecar(at("")))},
		{"a dot", "unreachable-address a.b name", named("a.b")},
		{"too long", "unreachable-address " + strings.Repeat("a", 64) + " name", named(strings.Repeat("a", 64))},
		{"the longest label", "", named(strings.Repeat("a", 63))},
		{"an underscore", "", named("a_b")},
	})
}
