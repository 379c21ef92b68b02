# Settings of the orthant service. Each key is a flag of `orthant node`.
# After a change: systemctl reload orthant. Its log names any setting that needs a restart.

# A token from `orthant invite`. It holds the fleet's key, so keep this file private.
#join: TOKEN

# Or, on the first machine of a closed fleet, a key from `orthant keygen`.
#swarm_key: /etc/orthant/swarm.key

# Whose commands run here, as the user orthant: peer IDs, or every holder of the key.
#allow: [members]

# Lets every login of this machine use the fleet, under its own name. A machine that
# was invited with --logins does so already, unless this is `none`.
#socket: /run/orthant/peer.sock

# Confine commands, as the machines of a fleet made with `orthant init` do anyway; and paths that they may still write.
#sandbox: true
#share: [/scratch]

#set: [site=lyon]
#http: 127.0.0.1:8080
