package scan

import (
	"context"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/agents"
)

// fieldsSince holds the first release that has each of the newer fields of an instance.
var fieldsSince = map[string]version{
	catalog.FieldMode: 110, catalog.FieldUpstreams: 113, catalog.FieldPorts: 122, catalog.SettingDestinationPort: 200,
}

// olderAgent gives the version of the agent in use if it is, or may be, older than the servers, and otherwise 0.
// An agent decodes each answer and encodes it again, and so drops the kinds and fields that it does not know.
func (z *site) olderAgent(ctx context.Context) version {
	isOlder := func(build string) bool { return parseVersion(build).before(z.version) }
	if build := agents.BuildIf(ctx, z.client.Client, isOlder); build != "" {
		return parseVersion(build)
	}
	return 0
}

func (z *site) unreadByOlderAgent(agent version) entriesRead {
	read := entriesRead{
		entries: map[catalog.EntryKey]*catalog.Entry{}, kinds: []string{},
		why: fmt.Sprintf("the agent at this address may be as old as %s, and drops what it does not know of the answers of %s servers: "+
			"use a server or an upgraded agent", agent, z.version),
	}
	for field, since := range fieldsSince {
		if agent < since && since <= z.version {
			read.unreadFields = append(read.unreadFields, field)
		}
	}
	slices.Sort(read.unreadFields)
	return read
}
