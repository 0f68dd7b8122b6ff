# Which MongoDB to use. As it stands, hexworks runs its own, with its data and password in .hexworks/.
name: hexworks

# For `hexworks feed` or qlaunch, let compute nodes reach it: give this machine's name on the cluster's network.
# `hexworks submit` needs no setting here.
# listen: login1

# Or use a server of your own. Keep the password out of this file.
# host: mongo.example.org        # or uri: mongodb+srv://mongo.example.org/hexworks
# port: 27017
# username: me
# password_file: ~/.hexworks-password    # or set HEXWORKS_DB_PASSWORD
# tls: true
