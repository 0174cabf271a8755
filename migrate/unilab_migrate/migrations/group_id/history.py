"""slime's forks, and which name its Sample had at each commit and date of THUDM/slime."""

SLIME_FAMILY = ("slime", "miles", "vime")

# Abbreviated hashes. From the rename to just before its revert. bf14dc2 is v0.3.0.
GROUP_COMMITS = """
    a3c5462 ac3c6d6 0778217 988ac77 106ec33 0975e42 e40b823 05370bf b4bff4a 5f25874 53cb739
    d9d149d d527ba8 7a7aba4 bf14dc2 d3912f4 d719f03
"""
# From the field's first day to the rename, and from the revert to past v0.3.1 (a6272da).
ROLLOUT_COMMITS = """
    7405851 ae818a3 e51aaab e713457 3b19068 fda7075 f3309c1 9922917 987b314 38eb362 5674012
    875ab40 b676413 d84dad7 e239113 223ef1f d349071 b5625a6 ad3b874 5007e32 7ee0c14 8210124
    39a7719 afc323f 09c7045 b5994e6 a5770f8 def718c aeb0a29 4bb3136 c01b647 dbfcda9 3c5d203
    acac661 55d3e41 41c94f4 cc50ea5 963a352 44d29ee e1b9c90 89fad40 a096428 9c0751f 71c2679
    1cfc60e 8a5397e a73a149 1de8347 2bfa569 10a8b10 564fd9c 8fc3223 09e59f6 c4a53fa 1dbad75
    74dd655 1c4517c 39c5015 06aec61 d4aa9c0 ee72ab5 7459143 0efcab0 1b0415a 5d7296a fec3da9
    b7fd1ab 4c058f6 a1dddef e46ca0a 96cb409 23c6b0d 6269f20 872504c 243773c 7703751 21b1b33
    8f5e215 5c47ffb 3fd7927 b9b122c d495f61 112da2c 8f73253 e3049ac 34a533b a897e1f 122ac0c
    df926b6 e734ee7 9618829 6a0ee15 a2158f1 ca7a7ea fa3c990 2b0c945 58fbd73 6ad6112 f8609b8
    46d13b1 90c212b af3d7ff 22cdc6e 2346470 1b73ddc a4b8c9c 5c530c1 e848052 c748778 8cc298b
    1168380 53a87b0 2d909df f27ef35 474861a 680824d fb42ae4 6d485c4 50f2d94 ea9819f aaf5c20
    e76876d 66034ab 2a60f00 f655e13 a6272da 06ffdbe a74ae3a f033ebf 26e859a dd4851f 351e559
    78156c5 95df894 df3d293 38d99de 2c6323b fb735f1 19abf05 3b3bce8 aed9321 916b33a 68a7347
    fcbd428 c1dd9ab dd7f037 b91f59e fb393e5 7e02052 d3c0e79 d38dc29 681b3ad 2fa9a44 876cd89
    00986d7 41014d1 1494c50 e593fa0 8f20503 a0d6d26 045310b 1da1bb1 16c15fc 624b824
"""
RENAMED_ON, REVERTED_ON = "20260530", "20260604"
