package nomadtest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// close ends the jobs first: tasks outlive their agent, and under root they hold mounts and cgroups.
func (a *Agent) close() error {
	err := a.poll(a.stopJobs)
	for _, agent := range append(a.clients, a) {
		err = errors.Join(err, agent.poll(agent.collectAllocations), agent.kill())
	}
	return err
}

func (a *Agent) stopJobs() error {
	everywhere := &api.QueryOptions{Namespace: api.AllNamespacesNamespace}
	jobs, _, err := a.API.Jobs().List(everywhere)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		if job.Stop {
			continue
		}
		_, _, err := a.API.Jobs().DeregisterOpts(job.ID, &api.DeregisterOptions{NoShutdownDelay: true}, &api.WriteOptions{Namespace: job.Namespace})
		if err != nil {
			return err
		}
	}
	allocations, _, err := a.API.Allocations().List(everywhere)
	for _, allocation := range allocations {
		if status := allocation.ClientStatus; status == api.AllocClientStatusPending || status == api.AllocClientStatusRunning {
			return fmt.Errorf("allocation %s is still %s", allocation.Name, status)
		}
	}
	return err
}

func (a *Agent) collectAllocations() error {
	// The answer is empty, which the client library reports as EOF.
	if err := a.API.Nodes().GC(a.NodeID, nil); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if left, _ := os.ReadDir(a.Dir + "/data/alloc"); len(left) > 0 {
		return fmt.Errorf("%s still holds %d allocations", a.Name, len(left))
	}
	return nil
}

// kill ends the agent and whatever it started, and removes its files.
func (a *Agent) kill() error {
	if a.process != nil {
		select {
		case <-a.exited:
		default:
			started := descendants(a.process.Process.Pid)
			_ = a.process.Process.Kill()
			<-a.exited
			for _, pid := range started {
				if process, err := os.FindProcess(pid); err == nil {
					_ = process.Kill()
				}
			}
		}
	}
	return os.RemoveAll(a.Dir)
}

// descendants follows parents, as executors leave the agent's process group.
func descendants(root int) []int {
	out, _ := exec.Command("ps", "-A", "-o", "pid=", "-o", "ppid=").Output()
	children := map[int][]int{}
	for line := range strings.Lines(string(out)) {
		var pid, parent int
		if _, err := fmt.Sscan(line, &pid, &parent); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	found := children[root]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}
