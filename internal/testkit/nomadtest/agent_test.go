package nomadtest

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/consultest"
)

func TestClusterRegistersServicesAndLeavesNothingBehind(t *testing.T) {
	var started []int
	var dir string
	t.Run("cluster", func(t *testing.T) {
		consul := consultest.Start(t, consultest.Options{})
		nomad := Start(t, Options{Consul: consul, ACL: true})
		second := nomad.AddClient(t)
		nomad.Run(t, fmt.Sprintf(`job "web" {
			constraint {
				attribute = "${node.unique.name}"
				value     = %q
			}
			group "g" {
				service { name = "web" }
				%s
			}
		}`, second.Name, SleepTask))
		nomad.Wait(t, func() error {
			if found, _, err := consul.API.Catalog().Service("web", "", nil); len(found) != 1 {
				return fmt.Errorf("%d instances of web: %w", len(found), err)
			}
			return nil
		})
		if started, dir = descendants(second.process.Process.Pid), second.Dir; len(started) == 0 {
			t.Error("the second client started no process")
		}
	})
	for _, pid := range started {
		state, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
		if len(state) > 0 && !strings.Contains(string(state), "Z") {
			t.Errorf("process %d is left", pid)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("%s is left", dir)
	}
}
