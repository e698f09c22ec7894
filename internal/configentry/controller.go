package configentry

import "consul-auditor/internal/catalog"

// ControllerDatacenter gives the datacenter of the consul-k8s controller that wrote an entry, or "".
func ControllerDatacenter(e *catalog.Entry) string {
	return bodyOf(e).Get("Meta", "consul.hashicorp.com/source-datacenter").String()
}
