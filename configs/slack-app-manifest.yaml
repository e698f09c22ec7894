# Create the app at https://api.slack.com/apps, "From a manifest". docs/slack.md has the steps.
display_information:
  name: Consul auditor
  description: Reports drift and churn in the Consul catalog.
features:
  bot_user:
    display_name: consul-auditor
    always_online: false
oauth_config:
  scopes:
    bot:
      - chat:write        # alerts by bot token
      - files:write       # the HTML report; alerts work without it
      - incoming-webhook  # alerts by webhook; remove it if you use the token
settings:
  org_deploy_enabled: false
  socket_mode_enabled: false
  token_rotation_enabled: false # the auditor does not refresh tokens
