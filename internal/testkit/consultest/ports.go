package consultest

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports are picked below the range that the kernel gives to outgoing connections, which would take
// them before they are bound, or while a killed agent is away.
const firstPort, lastPort = 10000, 19999

var given sync.Map

// FreePorts returns loopback ports on which nothing listens, and none twice.
func FreePorts(n int) ([]int, error) {
	var ports []int
	for tries := 0; len(ports) < n; tries++ {
		if tries > 1000 {
			return nil, errors.New("no loopback port is free")
		}
		port := firstPort + rand.IntN(lastPort-firstPort)
		if _, taken := given.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			ports = append(ports, port)
			_ = listener.Close()
		}
	}
	return ports, nil
}
