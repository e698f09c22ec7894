package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/browsertest"
)

func TestBrowserFollowsAServerThroughDriftARestartAndAnOutage(t *testing.T) {
	consul := startConsul(t)
	register := func(tag string) { consul.Register(t, "n1", &api.AgentService{Service: "web", Tags: []string{tag}}) }
	register("good")
	s := newWorkdir(t, consul.Addr, "services: [{name: web, tags: [good]}]")
	s.env = append(s.env, "AUDITOR_HTTP_TOKEN=open-sesame")
	server := s.serve()
	origin := server.url
	withPassword := strings.Replace(origin, "//", "//me:open-sesame@", 1)
	b := browsertest.New(t, origin, withPassword)
	const looksGreen = `Boolean(document.querySelector("html:not(.lost) .verdict.good"))`
	b.Open(withPassword)
	b.Await(looksGreen, "true")
	b.Eval("window.sameDocument = true")

	register("drifted")
	b.Says("#verdict", "1 error")
	id := b.Eval(`document.querySelector(".card").id`)
	register("good")
	b.Says("#resolved", "web")
	b.Await(looksGreen, "true")

	// A server that hangs is lost just as one that has gone.
	server.signal(syscall.SIGSTOP)
	b.Says("#notice", "Not live")
	b.Await(looksGreen, "false")
	server.signal(syscall.SIGCONT).signal(syscall.SIGTERM).exits(0)
	s.serve("--listen", strings.TrimPrefix(origin, "http://"))
	b.Await(looksGreen, "true")
	b.Await(`[window.sameDocument, document.getElementById("notice").hidden]`, "true,true")

	b.Open(origin + "/services/?q=web")
	b.Open(origin + "/findings/" + id)
	b.Says("main", "Resolved", `"drifted"`)
	b.Click(".card .name")
	b.Says("#timeline", "opened", "resolved")
	b.Eval(`[...document.querySelectorAll("#events li")].findLast(li => li.querySelector(".changed")).querySelector("a").click()`)
	b.Says("#instances", "Back to now", `"drifted"`)
	b.Back()
	b.Says("#instances", `"good"`)
	register("again")
	b.Says("#instances", `"again"`)
	b.Back()
	b.Says("#verdict", "Open", "Since")
	b.Back()
	b.Await(`document.getElementById("search").value`, "web")

	b.Open(origin + "/")
	consul.Kill()
	b.Says("#verdict", "Incomplete audit")
}
