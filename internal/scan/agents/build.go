package agents

import (
	"context"
	"slices"

	"consul-auditor/internal/scan/transport"
)

// BuildIf gives the build of the agent in use, such as "1.14.11:abc", if that passes a test, and otherwise "".
// An agent that will not say who it is may be any client, and so passes if one does.
func BuildIf(ctx context.Context, c *transport.Client, test func(build string) bool) string {
	members, _ := readMembers(ctx, c, allMembers) // The member list has a rule of its own, which reports a failure.
	passing := slices.DeleteFunc(members, func(m member) bool { return !m.Alive || !test(m.build) })
	if len(passing) == 0 {
		return ""
	}
	name := ownName(ctx, c)
	if name == "" {
		// Only a server has members on the WAN.
		if onWAN, _ := readMembers(ctx, c, "agent/members?wan=1"); len(onWAN) > 0 {
			return ""
		}
	}
	for _, m := range passing {
		if name == "" || m.Name == name {
			return m.build
		}
	}
	return ""
}

// ownName takes the agent's name from a check if it can, which needs no right beyond those for the catalog.
func ownName(ctx context.Context, c *transport.Client) string {
	var checks map[string]localCheck
	_ = c.AskAgent(ctx, "agent/checks", into(&checks))
	for _, check := range checks {
		return check.Node
	}
	var self agentSelf
	_ = c.AskAgent(ctx, "agent/self", into(&self))
	return self.Config.NodeName
}
