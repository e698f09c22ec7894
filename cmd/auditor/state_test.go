package main

import (
	"path/filepath"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/testenv"
)

func TestScansThatFindConsulAwayRecordOneGap(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: []")
	s.start("scan").exits(0)
	consul.Kill()
	s.start("scan").exits(2)
	s.start("scan").exits(2)
	testenv.Must(t, consul.Restart())
	s.start("scan").exits(0)
	if history := s.history(); strings.Count(history, `"type":"gap"`) != 2 || !strings.Contains(history, "Consul could not be read") {
		t.Errorf("the history is %s", history)
	}
	s.awaitMessages(2)
}

func TestADryRunNeitherMakesNorHoldsTheStateFile(t *testing.T) {
	consul := startConsul(t)
	s := newWorkdir(t, consul.Addr, "services: [{name: web}]")
	s.start("scan", "--dry-run").exits(1)
	if made, _ := filepath.Glob(filepath.Join(s.dir, "state*")); len(made) > 0 {
		t.Errorf("it made %q", made)
	}
	s.start("scan").exits(1)
	if said := s.start("scan", "--dry-run").exits(1).stdout.String(); strings.Contains(said, `"blocks"`) || strings.Contains(said, "Notice") {
		t.Errorf("with nothing new, it printed %s", said)
	}

	s.start("scan", "--dry-run", "--watch", "1h").awaitLog("watching")
	s.write("spec.yaml", "services: [{name: web}, {name: db}]")
	s.start("scan").exits(1)
	s.awaitMessages(2)
}
