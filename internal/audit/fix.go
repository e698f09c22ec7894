package audit

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// maxFixed is the most instances that one fix removes, so that a person can still read it before running it.
const maxFixed = 20

// ConsulCommand gives a call of Consul's CLI, with the flags that Consul Enterprise needs for a scope.
// The words of the command are taken as they are, and the arguments are quoted.
func (facts *Facts) ConsulCommand(command string, scope catalog.Scope, arguments ...string) string {
	if facts.isEnterprise(scope) {
		arguments = slices.Insert(arguments, 0, "-partition", scope.Partition, "-namespace", scope.Namespace)
	}
	words := []string{"consul", command}
	for _, argument := range arguments {
		words = append(words, phrase.ShellWord(argument))
	}
	return strings.Join(words, " ")
}

func (facts *Facts) isEnterprise(scope catalog.Scope) bool {
	return slices.ContainsFunc(facts.Snapshot.Coverage.SitesFor(scope), func(site *catalog.Site) bool { return site.Enterprise })
}

// FitsInURL reports whether Consul's CLI can put a name in a request's path. The server redirects one such as "a//b".
func FitsInURL(name string) bool { return name != "" && path.Clean("/"+name) == "/"+name }

// Deregistration gives the fix that removes some instances and their sidecars, or "" if no one command is sure to.
func (facts *Facts) Deregistration(instances []*catalog.Instance) string {
	if len(instances) > maxFixed {
		return ""
	}
	var commands, runOn []string
	for _, i := range facts.withSidecars(instances) {
		command, node := facts.deregister(i)
		if command == "" || facts.Masker.ID(i.ID) != i.ID {
			return ""
		}
		commands = append(commands, command)
		runOn = append(runOn, node)
	}
	switch runOn = slices.Compact(runOn); {
	case len(runOn) != 1:
		return ""
	case runOn[0] != "":
		return strings.Join(commands, " && ") + " # on the node " + phrase.ShellWord(runOn[0])
	}
	return strings.Join(commands, " && ")
}

// withSidecars puts each sidecar before its instance, as an agent may remove it along with that.
func (facts *Facts) withSidecars(instances []*catalog.Instance) []*catalog.Instance {
	var all []*catalog.Instance
	for _, i := range instances {
		sidecars := facts.Snapshot.Services[catalog.ServiceKey{Scope: i.Scope, Name: i.Service + catalog.SidecarSuffix}]
		for _, sidecar := range catalog.OnNode(sidecars, i.Node) {
			if IsSidecar(sidecar) && sidecar.Proxy.DestinationID == i.ID {
				all = append(all, sidecar)
			}
		}
		all = append(all, i)
	}
	return all
}

// deregister goes through the instance's agent, which would put back what is only taken out of the catalog.
// It names a node if the command must be run there.
func (facts *Facts) deregister(i *catalog.Instance) (command, runOn string) {
	const throughAgent = "services deregister"
	node := facts.Snapshot.Nodes[i.NodeKey()]
	switch {
	case node == nil || node.AgentFailed() || i.ID == "":
		return "", ""
	case !node.HasAgent():
		return facts.CatalogDeregistration(i.Scope, i.Node, i.ID), ""
	case !FitsInURL(i.ID):
		return "", ""
	}
	for _, agent := range facts.AgentStates() {
		if _, holds := agent.Services[i.ID]; holds && agent.Node == node.NodeKey {
			return facts.ConsulCommand(throughAgent, i.Scope, "-http-addr", agent.Address, "-id", i.ID), ""
		}
	}
	// Any other ID may be that of a healthy instance on the node where the command is run by mistake.
	if IsNomadTask(i.ID) {
		return facts.ConsulCommand(throughAgent, i.Scope, "-id", i.ID), i.Node
	}
	return "", ""
}

// CatalogDeregistration gives the request that takes an instance out of the catalog or, with no ID, a whole node.
// Consul's CLI has no command for it.
func (facts *Facts) CatalogDeregistration(scope catalog.Scope, node, id string) string {
	request := struct {
		Datacenter, Node                string
		ServiceID, Partition, Namespace string `json:",omitempty"`
	}{Datacenter: scope.Datacenter, Node: node, ServiceID: id}
	if facts.isEnterprise(scope) {
		request.Partition = scope.Partition
		request.Namespace = scope.Namespace
	}
	body, _ := json.Marshal(request) // It holds only strings.
	return `curl -fsS -X PUT -H "X-Consul-Token: ${CONSUL_HTTP_TOKEN}" -d ` + phrase.ShellWord(string(body)) +
		` "${CONSUL_HTTP_ADDR:-127.0.0.1:8500}/v1/catalog/deregister"`
}

// HoldsFew reports whether a fix may remove a node with all that is on it.
func (facts *Facts) HoldsFew(node catalog.NodeKey) bool {
	count := 0
	for _, s := range facts.Services {
		if s.Site() == node.Scope() && WithoutSidecar(s.Name) == s.Name {
			count += len(catalog.OnNode(s.Instances, node.Name))
		}
	}
	return count <= maxFixed
}
