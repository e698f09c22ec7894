package main

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/patronitest"
	"consul-auditor/internal/testkit/testenv"
)

func TestPatronisSwitchoverIsSilentAndItsLostLeaderIsAnnounced(t *testing.T) {
	testenv.Slow(t)
	consul := startConsul(t)
	awaitRole := func(member, role string) {
		testenv.Eventually(t, member+" is "+role, func() bool {
			holders, _, err := consul.API.Health().Service("pg", role, true, nil)
			return err == nil && slices.ContainsFunc(holders, func(e *api.ServiceEntry) bool { return e.Service.ID == "pg/"+member })
		})
	}
	first := patronitest.Start(t, "first", consul)
	awaitRole("first", "primary")
	second := patronitest.Start(t, "second", consul)
	awaitRole("second", "replica")
	s := newWorkdir(t, consul.Addr, "services: []")
	s.unset("AUDITOR_SLACK_HOLD")
	s.serve()

	first.Call(http.MethodPost, "/switchover", `{"leader": "first", "candidate": "second"}`)
	awaitRole("second", "primary")
	awaitRole("first", "replica")

	// A paused cluster elects nobody.
	second.Call(http.MethodPatch, "/config", `{"pause": true}`)
	second.Kill()
	lost := time.Now()
	s.awaitHeadlines("1 finding opened (pg)")
	message := s.slack.Messages()[0]
	testenv.Contains(t, message.String(), "role-count", "failing holders on", "connection refused")
	t.Logf("Slack heard %s after the leader was lost", message.At.Sub(lost).Round(time.Second))
	// Had the switchover started the clock, the message would have come before the hold was over.
	testenv.Same(t, message.At.Sub(lost) > time.Minute, true)
}
