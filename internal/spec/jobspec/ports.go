package jobspec

import (
	"slices"
	"strconv"
	"strings"
)

// portIndex finds ports by label. A Value that is not positive is unknown.
type portIndex map[string]RawPort

func indexPorts(networks []rawNetwork, allocated []RawPort) portIndex {
	index := portIndex{}
	for _, network := range networks {
		for _, port := range network.ReservedPorts {
			index[port.Label] = port
		}
		for _, port := range network.DynamicPorts {
			index[port.Label] = RawPort{To: port.To}
		}
	}
	for _, port := range allocated {
		index[port.Label] = port
	}
	return index
}

// inside is the port within the allocation's network.
func (p RawPort) inside() int {
	if p.To > 0 || p.To == unknownNumber {
		return p.To
	}
	return p.Value
}

// endpoint gives the address and port that Nomad advertises for a label, each nil or empty where it is unknown.
func (e *environment) endpoint(label, mode, address string) (string, *int) {
	if label == "" {
		return address, new(0)
	}
	port, declared := e.group.ports[label]
	if !declared {
		port, declared = e.ports[label]
	}
	number := 0
	if mode == "" || mode == "auto" {
		if mode = "auto"; address != "" || !e.task.mayHaveOwnAddress() {
			mode = "host"
		}
	}
	switch {
	case !declared:
		number, _ = strconv.Atoi(label)
	case mode == "host":
		if number = port.Value; address == "" {
			address = port.HostIP
		}
	case strings.HasPrefix(mode, "alloc"):
		number = port.inside()
	case mode == "driver", port.To == port.Value:
		number = port.To
	}
	if number <= 0 {
		return address, nil
	}
	return address, &number
}

// mayHaveOwnAddress reports whether the task's driver may ask for its own address and port to be advertised.
func (t *RawTask) mayHaveOwnAddress() bool {
	if t == nil || slices.Contains([]string{"exec", "raw_exec", "java"}, t.Driver) {
		return false
	}
	return t.Driver != "docker" || t.Config.AdvertiseIPv6 != "" ||
		!slices.Contains([]loose{"", "host", "bridge"}, t.Config.NetworkMode)
}
